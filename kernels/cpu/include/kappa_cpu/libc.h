// The part of the C library that device code may use without an #include.
#pragma once

#include <float.h>
#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

// libstdc++'s <math.h> brings in <cmath>, which alone doubles the compile time. This is how <cmath> itself reaches
// the C header, and it leaves a later #include of either one working.
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <math.h>
#undef _GLIBCXX_INCLUDE_NEXT_C_HEADERS

// <stdlib.h> and <string.h> would take names that are free under NVRTC, such as random, select and index.
extern "C" {
void *memcpy(void *, const void *, size_t) noexcept;
void *memset(void *, int, size_t) noexcept;
int memcmp(const void *, const void *, size_t) noexcept;
void *malloc(size_t) noexcept;
void free(void *) noexcept;
int abs(int) noexcept;
long labs(long) noexcept;
long long llabs(long long) noexcept;
}

typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

// CUDA's named constants, without the high and low halves that only its own math library uses.
#pragma once

#include "kappa_cpu/libc.h"

#define CUDART_ZERO 0.0
#define CUDART_ONE 1.0
#define CUDART_THIRD (1.0 / 3)
#define CUDART_TWOTHIRD (2.0 / 3)
#define CUDART_SQRT_TWO M_SQRT2
#define CUDART_SQRT_HALF M_SQRT1_2
#define CUDART_PI M_PI
#define CUDART_PIO2 M_PI_2
#define CUDART_PIO4 M_PI_4
#define CUDART_3PIO4 (3 * M_PI_4)
#define CUDART_2_OVER_PI M_2_PI
#define CUDART_SQRT_2PI 2.50662827463100050242
#define CUDART_SQRT_PIO2 1.25331413731550025121
#define CUDART_SQRT_2OPI 0.79788456080286535588
#define CUDART_L2E M_LOG2E
#define CUDART_L2T 3.32192809488736234787
#define CUDART_LG2 0.30102999566398119521
#define CUDART_LGE M_LOG10E
#define CUDART_LN2 M_LN2
#define CUDART_LNT M_LN10
#define CUDART_LNPI 1.14472988584940017414
#define CUDART_INF __builtin_inf()
#define CUDART_NEG_ZERO (-0.0)
#define CUDART_TWO_TO_23 0x1p23
#define CUDART_TWO_TO_52 0x1p52
#define CUDART_TWO_TO_53 0x1p53
#define CUDART_TWO_TO_54 0x1p54
#define CUDART_TWO_TO_M54 0x1p-54
#define CUDART_TWO_TO_M1022 DBL_MIN
#define CUDART_MIN_DENORM 0x1p-1074
#define CUDART_NAN __builtin_nan("")

#define CUDART_ZERO_F ((float)CUDART_ZERO)
#define CUDART_ONE_F ((float)CUDART_ONE)
#define CUDART_THIRD_F ((float)CUDART_THIRD)
#define CUDART_SQRT_TWO_F ((float)CUDART_SQRT_TWO)
#define CUDART_SQRT_HALF_F ((float)CUDART_SQRT_HALF)
#define CUDART_PI_F ((float)CUDART_PI)
#define CUDART_PIO2_F ((float)CUDART_PIO2)
#define CUDART_PIO4_F ((float)CUDART_PIO4)
#define CUDART_3PIO4_F ((float)CUDART_3PIO4)
#define CUDART_2_OVER_PI_F ((float)CUDART_2_OVER_PI)
#define CUDART_L2E_F ((float)CUDART_L2E)
#define CUDART_L2T_F ((float)CUDART_L2T)
#define CUDART_LG2_F ((float)CUDART_LG2)
#define CUDART_LGE_F ((float)CUDART_LGE)
#define CUDART_LN2_F ((float)CUDART_LN2)
#define CUDART_LNT_F ((float)CUDART_LNT)
#define CUDART_LNPI_F ((float)CUDART_LNPI)
#define CUDART_INF_F ((float)CUDART_INF)
#define CUDART_NEG_ZERO_F ((float)CUDART_NEG_ZERO)
#define CUDART_TWO_TO_23_F ((float)CUDART_TWO_TO_23)
#define CUDART_SQRT_2_OVER_PI_F ((float)CUDART_SQRT_2OPI)
#define CUDART_TWO_TO_24_F 0x1p24f
#define CUDART_TWO_TO_31_F 0x1p31f
#define CUDART_TWO_TO_32_F 0x1p32f
#define CUDART_TWO_TO_126_F 0x1p126f
#define CUDART_TWO_TO_M126_F FLT_MIN
#define CUDART_MIN_DENORM_F 0x1p-149f
#define CUDART_MAX_NORMAL_F FLT_MAX
#define CUDART_NORM_HUGE_F FLT_MAX
#define CUDART_NAN_F __builtin_nanf("")

// PostgreSQL's built-in functions, as fused kernels call them.
#pragma once

#include "kappa/sql/arithmetic.cuh"
#include "kappa/sql/calendar.cuh"
#include "kappa/sql/math.cuh"
#include "kappa/sql/numeric_type.cuh"

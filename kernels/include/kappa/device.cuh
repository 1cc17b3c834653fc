// All that kappa offers to any device code.
#pragma once

#include "kappa/standard.cuh"
#include "kappa/values.cuh"
#include "kappa/errors.cuh"
#include "kappa/assignments.cuh"
#include "kappa/column.cuh"
#include "kappa/division.cuh"
#include "kappa/rng.cuh"
#include "kappa/team.cuh"
#include "kappa/width.cuh"

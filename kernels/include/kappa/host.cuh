// What a host body sees. Every body compiles all of it, so it stays clear of the large standard headers.
#pragma once

#include "kappa/host/call.cuh"
#include "kappa/host/launch.cuh"
#include "kappa/host/state.cuh"
#include "kappa/division.cuh"
#include "kappa/rng.cuh"

/* What a window's step needs for each of its calls. */
#ifndef KAPPA_DEVICE_WINDOW_CALLS_H
#define KAPPA_DEVICE_WINDOW_CALLS_H

#include "client/steps.h"
#include "executor/device/inputs.h"

/* Evaluates the call's uniform arguments, or its frame. */
KappaWindowCall *prepare_window_call(const Operator *window, const WindowInput *input, int index, PlanState *node);

#endif

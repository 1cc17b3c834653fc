/* The form in which an operator's input travels to the engine. */
#ifndef KAPPA_DEVICE_INPUTS_H
#define KAPPA_DEVICE_INPUTS_H

#include "executor/pack.h"
#include "plan/operator.h"

typedef struct WindowInput {
    const char *name; /* of the functions, for messages */
    List *values;     /* KappaValue: the columns that pass, then the others */
    List *sources;    /* the operator's input for each */
    List *arguments;  /* for each call, the places of its columns among the values */
} WindowInput;

/* `given` has a KappaValue for each input that is on the device already, or is NIL for the source. */
WindowInput window_input(const Operator *window, List *given);

/* For the KappaPack between the source and the lowest operator. `passing` counts inputs from 0. */
PackRequest source_request(Operator *top, const Bitmapset *passing, const Plan *source, List *range_table);

#endif

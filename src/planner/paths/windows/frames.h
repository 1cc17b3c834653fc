/* The frames that a WINDOW function can be given. Its body cannot see one, so any other would be ignored. */
#ifndef KAPPA_WINDOW_FRAMES_H
#define KAPPA_WINDOW_FRAMES_H

#include "nodes/primnodes.h"

/* Does nothing unless the call is of a cuda WINDOW function. `windows` are its query's WindowClauses. */
void check_window_frame(const WindowFunc *call, List *windows);

#endif

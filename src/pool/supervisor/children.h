/* The supervisor's probe and engines: starting, ending and replacing them. Nothing else changes a slot's generation. */
#ifndef KAPPA_CHILDREN_H
#define KAPPA_CHILDREN_H

/* Signal handlers and folders. */
void children_prepare(void);
/* From here on, backends can ask for engines. */
void children_begin(void);
void children_tend(void);
void children_note_reload(void);

#endif

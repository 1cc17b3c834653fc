/* Shows PostgreSQL what the texts in a definition name, as commands store and rename things. */
#ifndef KAPPA_STORED_COMMANDS_H
#define KAPPA_STORED_COMMANDS_H

void stored_commands_init(void);
void note_stored_object(Oid class, Oid object, bool is_new);

#endif

#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_proc.h"
#include "commands/extension.h"

#include "functions/cuda/ready_made.h"

/* All of kernels/analytics; see the Makefile. */
extern const char kappa_shipped_sql[];

/* A superuser can replace a member of the extension, and its earlier versions stay until it is updated. */
bool is_ready_made(Oid function, const char *source) {
    Oid extension;

    if (!strstr(kappa_shipped_sql, psprintf("$$%s$$", source)))
        return false;
    extension = getExtensionOfObject(ProcedureRelationId, function);
    return OidIsValid(extension) && extension == get_extension_oid("kappa", true);
}

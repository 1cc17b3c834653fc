/* Loading kappa: its settings and hooks. */
#include "postgres.h"

#include "catalog/objectaccess.h"
#include "fmgr.h"
#include "miscadmin.h"

#include "cache/cache.h"
#include "client/scope.h"
#include "ddl/commands.h"
#include "executor/precompile.h"
#include "executor/table/unstorable.h"
#include "executor/workers.h"
#include "functions/cuda/modules.h"
#include "monitor/monitor.h"
#include "planner/planner.h"
#include "pool/pool.h"
#include "settings.h"
#include "stored/device.h"
#include "supervisor.h"

PG_MODULE_MAGIC;

void _PG_init(void);

static object_access_hook_type next_access_hook;

/* One hook serves three purposes, since PostgreSQL also calls it for each function and schema of every query. */
pg_attribute_hot static void watch_changed_objects(ObjectAccessType access, Oid class, Oid object, int column,
                                                   void *argument) {
    bool is_new = access == OAT_POST_CREATE;

    if (next_access_hook)
        next_access_hook(access, class, object, column, argument);
    if (!is_new && access != OAT_POST_ALTER)
        return;
    if (!is_new)
        guard_modules(class, object);
    guard_columns(class, object, column, is_new);
    note_stored_object(class, object, is_new);
}

/* Without preloading the library still loads, so that its functions can say what is missing. */
void _PG_init(void) {
    settings_define();
    if (!process_shared_preload_libraries_in_progress)
        return;
    pool_init();
    supervisor_register();
    scope_init();
    monitor_init();
    precompile_init();
    planner_init();
    registry_init();
    workers_init();
    stored_commands_init();
    stored_device_init();
    next_access_hook = object_access_hook;
    object_access_hook = watch_changed_objects;
}

/* Loading kappa: its settings and hooks. */
#include "postgres.h"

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

/* Without preloading the library still loads, so that its functions can say what is missing. */
void _PG_init(void) {
    settings_define();
    if (!process_shared_preload_libraries_in_progress)
        return;
    pool_init();
    supervisor_register();
    scope_init();
    monitor_init();
    modules_init();
    precompile_init();
    unstorable_init();
    planner_init();
    registry_init();
    workers_init();
    stored_commands_init();
    stored_device_init();
}

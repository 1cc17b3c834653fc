/* The CPU device's block scheduler, as the engine and device code see it. Valid C and C++. */
#ifndef KAPPA_CPU_BLOCKS_H
#define KAPPA_CPU_BLOCKS_H

#ifdef __cplusplus
extern "C" {
#endif

#define KAPPA_CPU_MAX_BLOCK_THREADS 1024
#define KAPPA_CPU_DYNAMIC_SHARED_BYTES (228 * 1024)

/* One block of a launch. */
typedef struct KappaCpuBlock {
    unsigned grid_dim[3];
    unsigned block_dim[3];
    unsigned index[3];
    void **args;
} KappaCpuBlock;

/* Made by kappa::cpu::kernel<>(). */
typedef struct KappaCpuKernel {
    /* Runs threads in order from rank "first", to the block's end or the end of the first one that had to wait. */
    void (*run_threads)(const KappaCpuBlock *block, unsigned first);
} KappaCpuKernel;

/*
 * Runs a grid to its end; several threads may call it at once. args[i] points at parameter i, suitably aligned.
 * A cooperative launch gives each block an OS thread. The caller checks sizes: a launch over a limit aborts.
 */
void kappa_cpu_launch(const KappaCpuKernel *kernel, const unsigned grid[3], const unsigned block[3], void **args,
                      int cooperative);

/* The most blocks that a cooperative launch may have. */
int kappa_cpu_max_blocks(void);

/* Ends every thread of the calling block at once, running no destructors. Other blocks go on. */
__attribute__((noreturn)) void kappa_cpu_abandon(void);

/* The rest is for the vocabulary. "rank" is the calling thread's linear index in its block. */

/* Carries out a warp operation for all of "lanes" at once, reading and writing their records. */
typedef void (*KappaCpuWarpOperation)(void *const records[32], unsigned lanes);

int kappa_cpu_sync_block(unsigned rank, int vote); /* returns the number of non-zero votes */
void kappa_cpu_sync_grid(unsigned rank);
void kappa_cpu_sync_warp(unsigned rank, unsigned mask, KappaCpuWarpOperation operation, void *record);
unsigned kappa_cpu_active_mask(unsigned rank, unsigned line);
int kappa_cpu_is_cooperative(void);
void *kappa_cpu_dynamic_shared(void);
long long kappa_cpu_nanoseconds(void);
void kappa_cpu_sleep(unsigned nanoseconds);

/* Prints the reason on stderr and aborts: the CPU's counterpart of a device fault. */
__attribute__((noreturn, format(printf, 1, 2))) void kappa_cpu_fault(const char *format, ...);

#ifdef __cplusplus
}
#endif

#endif

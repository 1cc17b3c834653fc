// Interleaves the threads of one block.
//
// A block starts as a plain loop on the OS thread's own stack, the root. When a thread has to wait, it keeps the stack
// that it is on, and the loop goes on from the next thread on a new fiber. So a thread that never waits needs no fiber.
//
// Fibers are Boost.Context's bare fcontexts. Its fiber class can only be dropped by throwing through the kernel.
#include "scheduler.h"

#include <boost/context/detail/fcontext.hpp>
#include <csetjmp>
#include <csignal>
#include <memory>

#include "in_step.h"
#include "stacks.h"

namespace kappa::cpu {
namespace {

using boost::context::detail::fcontext_t;
using boost::context::detail::jump_fcontext;
using boost::context::detail::make_fcontext;
using boost::context::detail::transfer_t;

constexpr unsigned max_threads = KAPPA_CPU_MAX_BLOCK_THREADS;
constexpr unsigned warp_size = 32;
constexpr unsigned no_thread = ~0u;

template <class Visit>
void for_each_lane(unsigned lanes, Visit visit) {
    for (; lanes != 0; lanes &= lanes - 1)
        visit(__builtin_ctz(lanes));
}

struct Warp {
    // Sets of lanes.
    unsigned live; // not ended; perhaps not started
    unsigned in_operation;
    unsigned in_active_mask;
    unsigned in_barrier;

    // What each waiting lane asked for.
    unsigned masks[warp_size]; // for __activemask, the answer
    unsigned lines[warp_size];
    KappaCpuWarpOperation operations[warp_size];
    void *records[warp_size];
};

class Scheduler {
  public:
    void run(const KappaCpuKernel &new_kernel, const KappaCpuBlock &new_block, GridBarrier *new_grid);
    [[noreturn]] void abandon();
    int sync_block(unsigned rank, int vote);
    void sync_grid(unsigned rank);
    void sync_warp(unsigned rank, unsigned mask, KappaCpuWarpOperation operation, void *record);
    unsigned active_mask(unsigned rank, unsigned line);
    bool is_cooperative() const { return grid != nullptr; }

  private:
    static void fiber_main(transfer_t from);
    void start_interleaving();
    Warp &arrive(unsigned rank);
    void end_threads(unsigned first, unsigned end);
    void finish_loop();
    void suspend(fcontext_t &own);
    void make_ready(unsigned warp_index, unsigned lanes);
    bool complete_operation(unsigned warp_index, unsigned lane);
    void complete_active_mask(unsigned warp_index);
    void complete_barrier();
    void resolve_stall();
    [[noreturn]] void report_deadlock() const;

    const KappaCpuKernel *kernel;
    const KappaCpuBlock *block;
    GridBarrier *grid;
    bool interleaving;
    bool abandoned;
    jmp_buf on_abandon;

    // The rest is set up at a block's first wait.
    unsigned thread_count, warp_count, live_count;
    unsigned next_unstarted;
    unsigned running; // no_thread while the running loop has not yet waited
    unsigned barrier_count, grid_barrier_count, votes, last_votes;
    unsigned ready_head, ready_tail;
    unsigned short ready[max_threads];
    fcontext_t contexts[max_threads];
    fcontext_t finished_root; // where the root waits once its own thread has ended
    fcontext_t *root;         // where the root is saved while it waits; null while it runs
    Warp warps[max_threads / warp_size];
    Stacks stacks;
};

// Lets the engine's crash handler run on a thread whose stack has overflowed.
class SignalStack {
  public:
    SignalStack() {
        const stack_t stack = {bytes, 0, sizeof(bytes)};
        sigaltstack(&stack, &previous);
    }
    SignalStack(const SignalStack &) = delete;
    SignalStack &operator=(const SignalStack &) = delete;
    ~SignalStack() { sigaltstack(&previous, nullptr); }

  private:
    stack_t previous;
    char bytes[65536];
};

// Null outside a block. A plain pointer, so that reaching it needs no test for initialisation.
thread_local Scheduler *current;

Scheduler &current_scheduler() {
    if (current == nullptr)
        kappa_cpu_fault("a device function was called outside a kernel");
    return *current;
}

void Scheduler::run(const KappaCpuKernel &new_kernel, const KappaCpuBlock &new_block, GridBarrier *new_grid) {
    kernel = &new_kernel;
    block = &new_block;
    grid = new_grid;
    interleaving = abandoned = false;
    root = nullptr;
    start_round();
    if (setjmp(on_abandon) == 0) {
        kernel->run_threads(block, 0);
        if (interleaving) {
            finish_loop();
            if (live_count > 0)
                suspend(finished_root);
        }
    }
    if (interleaving)
        stacks.release_all();
}

// A longjmp may not cross stacks, so a fiber has the root do it.
void Scheduler::abandon() {
    abandoned = true;
    if (root != nullptr) {
        fcontext_t never_resumed;
        jump_fcontext(*root, &never_resumed);
    }
    longjmp(on_abandon, 1);
}

void Scheduler::fiber_main(transfer_t from) {
    *static_cast<fcontext_t *>(from.data) = from.fctx;
    Scheduler &self = *current;
    self.kernel->run_threads(self.block, self.next_unstarted);
    self.finish_loop();
    fcontext_t never_resumed;
    self.suspend(never_resumed);
}

void Scheduler::start_interleaving() {
    interleaving = true;
    live_count = thread_count = block->block_dim[0] * block->block_dim[1] * block->block_dim[2];
    warp_count = (thread_count + warp_size - 1) / warp_size;
    next_unstarted = barrier_count = grid_barrier_count = votes = ready_head = ready_tail = 0;
    running = no_thread;
    for (unsigned index = 0; index < warp_count; index++) {
        Warp &warp = warps[index];
        const unsigned lanes = thread_count - index * warp_size;
        warp.live = lanes >= warp_size ? ~0u : (1u << lanes) - 1;
        warp.in_operation = warp.in_active_mask = warp.in_barrier = 0;
    }
}

// Begins every wait. At a thread's first, we learn that the threads which its loop ran before it have ended.
Warp &Scheduler::arrive(unsigned rank) {
    if (!interleaving)
        start_interleaving();
    if (running == no_thread) {
        end_threads(next_unstarted, rank);
        next_unstarted = rank + 1;
        running = rank;
    }
    return warps[rank / warp_size];
}

void Scheduler::end_threads(unsigned first, unsigned end) {
    for (unsigned rank = first; rank < end; rank++)
        warps[rank / warp_size].live &= ~(1u << rank % warp_size);
    live_count -= end - first;
}

// A loop returns after its one thread that waited or, if none did, after the block's last thread.
void Scheduler::finish_loop() {
    if (running != no_thread) {
        end_threads(running, running + 1);
    } else {
        end_threads(next_unstarted, thread_count);
        next_unstarted = thread_count;
    }
}

// Runs whatever can run next, and returns when the caller, saved in "own", is chosen.
void Scheduler::suspend(fcontext_t &own) {
    if (ready_head == ready_tail && next_unstarted == thread_count && live_count > 0)
        resolve_stall();

    fcontext_t next;
    if (ready_head != ready_tail) {
        running = ready[ready_head++ % max_threads];
        if (&contexts[running] == &own)
            return;
        next = contexts[running];
    } else if (next_unstarted < thread_count) {
        running = no_thread;
        next = make_fcontext(stacks.take(), Stacks::usable_bytes, fiber_main);
    } else {
        next = finished_root;
    }

    if (root == nullptr)
        root = &own;
    const transfer_t from = jump_fcontext(next, &own);
    *static_cast<fcontext_t *>(from.data) = from.fctx;
    if (root == &own) {
        root = nullptr;
        if (abandoned)
            longjmp(on_abandon, 1);
    }
}

void Scheduler::make_ready(unsigned warp_index, unsigned lanes) {
    start_round();
    for_each_lane(lanes, [&](unsigned lane) { ready[ready_tail++ % max_threads] = warp_index * warp_size + lane; });
}

// Carries out the operation that "lane" waits in, if all live lanes of its mask wait in the same one.
bool Scheduler::complete_operation(unsigned warp_index, unsigned lane) {
    Warp &warp = warps[warp_index];
    const unsigned lanes = warp.masks[lane] & warp.live;
    if ((lanes & ~warp.in_operation) != 0)
        return false;

    const KappaCpuWarpOperation operation = warp.operations[lane];
    bool agreed = true;
    for_each_lane(lanes, [&](unsigned other) {
        agreed &= (warp.masks[other] & warp.live) == lanes && warp.operations[other] == operation;
    });
    if (!agreed)
        return false;

    if (operation != nullptr)
        operation(warp.records, lanes);
    warp.in_operation &= ~lanes;
    make_ready(warp_index, lanes);
    return true;
}

// Only the lanes on the earliest line go on, so that they can catch up with those that skipped their branch.
void Scheduler::complete_active_mask(unsigned warp_index) {
    Warp &warp = warps[warp_index];
    unsigned earliest = ~0u, lanes = 0;
    for_each_lane(warp.in_active_mask, [&](unsigned lane) {
        if (warp.lines[lane] < earliest) {
            earliest = warp.lines[lane];
            lanes = 0;
        }
        if (warp.lines[lane] == earliest)
            lanes |= 1u << lane;
    });
    for_each_lane(lanes, [&](unsigned lane) { warp.masks[lane] = lanes; });
    warp.in_active_mask &= ~lanes;
    make_ready(warp_index, lanes);
}

void Scheduler::complete_barrier() {
    if (grid_barrier_count > 0)
        grid->wait();
    last_votes = votes;
    barrier_count = grid_barrier_count = votes = 0;
    for (unsigned index = 0; index < warp_count; index++) {
        make_ready(index, warps[index].in_barrier);
        warps[index].in_barrier = 0;
    }
}

// Every live thread waits. Makes at least one ready.
void Scheduler::resolve_stall() {
    if (barrier_count == live_count || grid_barrier_count == live_count) {
        complete_barrier();
        return;
    }
    for (unsigned index = 0; index < warp_count; index++) {
        const Warp &warp = warps[index];
        bool progressed = false;
        // An operation may have been waiting for lanes that have ended since.
        for_each_lane(warp.in_operation, [&](unsigned lane) {
            if (warp.in_operation >> lane & 1)
                progressed |= complete_operation(index, lane);
        });
        if (!progressed)
            complete_active_mask(index);
    }
    if (ready_head == ready_tail)
        report_deadlock();
}

void Scheduler::report_deadlock() const {
    kappa_cpu_fault("deadlock in block (%u, %u, %u): its threads wait for each other in different places (%u at a "
                    "block barrier, %u at a grid barrier, %u in warp operations)",
                    block->index[0], block->index[1], block->index[2], barrier_count, grid_barrier_count,
                    live_count - barrier_count - grid_barrier_count);
}

int Scheduler::sync_block(unsigned rank, int vote) {
    arrive(rank).in_barrier |= 1u << rank % warp_size;
    barrier_count++;
    votes += vote != 0;
    suspend(contexts[rank]);
    return last_votes;
}

void Scheduler::sync_grid(unsigned rank) {
    if (grid == nullptr)
        kappa_cpu_fault("a grid can only be synchronised in a cooperative launch");
    arrive(rank).in_barrier |= 1u << rank % warp_size;
    grid_barrier_count++;
    suspend(contexts[rank]);
}

void Scheduler::sync_warp(unsigned rank, unsigned mask, KappaCpuWarpOperation operation, void *record) {
    const unsigned lane = rank % warp_size;
    if ((mask >> lane & 1) == 0)
        kappa_cpu_fault("lane %u called a warp operation with the mask 0x%08x, which leaves it out", lane, mask);
    Warp &warp = arrive(rank);
    warp.masks[lane] = mask;
    warp.operations[lane] = operation;
    warp.records[lane] = record;
    warp.in_operation |= 1u << lane;
    complete_operation(rank / warp_size, lane);
    suspend(contexts[rank]);
}

unsigned Scheduler::active_mask(unsigned rank, unsigned line) {
    const unsigned lane = rank % warp_size;
    Warp &warp = arrive(rank);
    warp.lines[lane] = line;
    warp.in_active_mask |= 1u << lane;
    suspend(contexts[rank]);
    return warp.masks[lane];
}

} // namespace

void run_block(const KappaCpuKernel &kernel, const KappaCpuBlock &block, GridBarrier *grid) {
    thread_local const auto scheduler = std::make_unique<Scheduler>();
    thread_local const auto signal_stack = std::make_unique<SignalStack>();
    if (current != nullptr)
        kappa_cpu_fault("a kernel cannot launch a kernel");
    current = scheduler.get();
    scheduler->run(kernel, block, grid);
    current = nullptr;
}

} // namespace kappa::cpu

using kappa::cpu::current_scheduler;

void kappa_cpu_abandon(void) {
    current_scheduler().abandon();
}

int kappa_cpu_sync_block(unsigned rank, int vote) {
    return current_scheduler().sync_block(rank, vote);
}

void kappa_cpu_sync_grid(unsigned rank) {
    current_scheduler().sync_grid(rank);
}

void kappa_cpu_sync_warp(unsigned rank, unsigned mask, KappaCpuWarpOperation operation, void *record) {
    current_scheduler().sync_warp(rank, mask, operation, record);
}

unsigned kappa_cpu_active_mask(unsigned rank, unsigned line) {
    return current_scheduler().active_mask(rank, line);
}

int kappa_cpu_is_cooperative(void) {
    return current_scheduler().is_cooperative();
}

// The barrier between the blocks of a cooperative launch.
#pragma once

#include <condition_variable>
#include <mutex>

namespace kappa::cpu {

class GridBarrier {
  public:
    explicit GridBarrier(unsigned blocks) : members(blocks) {}

    void wait() {
        std::unique_lock lock(mutex);
        const unsigned long arrival_round = round;
        waiting++;
        open_if_complete();
        opened.wait(lock, [&] { return round != arrival_round; });
    }

    // For a block that has ended or was abandoned: the others no longer wait for it.
    void leave() {
        std::lock_guard lock(mutex);
        members--;
        open_if_complete();
    }

  private:
    void open_if_complete() {
        if (waiting < members)
            return;
        waiting = 0;
        round++;
        opened.notify_all();
    }

    std::mutex mutex;
    std::condition_variable opened;
    unsigned members;
    unsigned waiting = 0;
    unsigned long round = 0;
};

} // namespace kappa::cpu

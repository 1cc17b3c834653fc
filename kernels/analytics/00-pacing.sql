-- The ready-made functions share an engine between statements, so it cannot be ended to stop one of them.
CREATE FUNCTION kappa.pacing() RETURNS kappa.module LANGUAGE cuda AS $$
  // A GPU asks host memory whether to stop, so a thread first does some milliseconds of work. On the CPU asking is
  // free, and threads run one after another, so each asks at once. A turn is a few milliseconds of a GPU, counted in
  // multiply-adds, and FULL_GRID threads keep the device busy.
  #ifdef KAPPA_CPU
  constexpr int FIRST_STEPS = 0, LATER_STEPS = 1 << 12;
  constexpr int64_t TURN = 1 << 28, FULL_GRID = 1 << 14;
  #else
  constexpr int FIRST_STEPS = 1 << 16, LATER_STEPS = 1 << 16;
  constexpr int64_t TURN = (int64_t)1 << 34, FULL_GRID = 1 << 17;
  #endif

  // The thread ends as after a failed kappa::require, so barriers do not wait for it, and no partial result gets out.
  __device__ void end_if_cancelled() {
    if (kappa::is_cancelled()) kappa::detail::fail("57014", "the statement has ended", "", 0);
  }

  // Counts a thread's work. A step is about ten instructions, and a read of memory is four steps.
  struct Pace {
    int left = FIRST_STEPS;

    __device__ void add(int steps = 1) {
      left -= steps;
      if (left >= 0) return;
      left = LATER_STEPS;
      end_if_cancelled();
    }
  };

  // Calls step(0) to step(count - 1), for a loop in which even counting would show.
  template <class Step>
  __device__ __forceinline__ void paced_loop(int count, Step step) {
    for (int i = 0;; end_if_cancelled()) {
      for (int end = i + min(count - i, 8192); i < end; i++) step(i);
      if (i >= count) return;
    }
  }

  #ifndef __CUDACC_RTC__
  // Waits for the kernels so far. Like any call into the engine, it ends a body that has failed or been cancelled.
  inline void check_in() { kappa::buffer<char>(1).get(0); }

  // A launch cannot be taken back, so the host keeps only a few turns ahead of the device.
  struct Backlog {
    double queued = 0;

    void add(double work) {
      queued += work;
      if (queued < 4 * TURN) return;
      queued = 0;
      check_in();
    }
  };

  // Calls launch(first, count) for a turn of the items at a time, so that other statements' kernels can come between.
  // Each `first` is a multiple of `least`.
  template <class Launch>
  void in_turns(int64_t items, int64_t least, int64_t work_for_each, Launch launch) {
    int64_t count = max(TURN / max(work_for_each, (int64_t)1) / least, (int64_t)1) * least;
    Backlog backlog;
    for (int64_t first = 0; first < items; first += count) {
      if (first > 0) backlog.add((double)count * work_for_each);
      launch(first, min(count, items - first));
    }
  }
  #endif
$$;
COMMENT ON FUNCTION kappa.pacing IS 'module: long loops that stop for a cancel, and long launches in turns';

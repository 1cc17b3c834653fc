// Scores one row with a model's layers. A unit starts from its bias, and adds its inputs in their order, each by one
// fused multiply-add. So the bits do not depend on how the units are divided into tiles, or among threads.
#pragma once

#include "kappa/models/values.cuh"

namespace kappa::models {

// The sums that a thread keeps in registers.
template <class Real>
constexpr int thread_sums = 128 / sizeof(Real);

inline float multiply_add(float a, float b, float c) {
    return fmaf(a, b, c);
}

inline double multiply_add(double a, double b, double c) {
    return fma(a, b, c);
}

// Some weights in a row. A GPU loads them into registers, 16 bytes at a time.
#ifdef __CUDA_ARCH__
template <class Real, int Units>
struct weight_row {
    explicit weight_row(const Real *weights) {
#pragma unroll
        for (int j = 0; j < Units; j += 16 / sizeof(Real)) {
            if constexpr (sizeof(Real) == sizeof(float)) {
                const float4 four = load((const float4 *)(weights + j));

                at[j] = four.x, at[j + 1] = four.y, at[j + 2] = four.z, at[j + 3] = four.w;
            } else {
                const double2 two = load((const double2 *)(weights + j));

                at[j] = two.x, at[j + 1] = two.y;
            }
        }
    }

    Real at[Units];
};
#else
template <class Real, int Units>
struct weight_row {
    explicit weight_row(const Real *weights) : at(weights) {}

    const Real *at;
};
#endif

template <class Real>
struct layer_pass {
    Real rectified(Real sum) const { return is_rectified && sum < 0 ? 0 : sum; }

    const Real *weights;
    const Real *inputs;
    Real *outputs;
    uint32_t input_count;
    uint32_t padded_units;
    bool is_rectified;
};

// A thread that works by itself.
struct alone {
    static constexpr int threads = 1;
    static constexpr int place = 0;

    template <class Real>
    static Real from_mate(Real value, int) {
        return value;
    }
};

// A GPU multiplies faster than it loads weights. So where a whole warp scores with one model, neighbours each compute
// some of the units for all their rows, and use every weight several times.
struct in_teams {
    static constexpr int threads = 4;

    // A mate's number is its place, exclusive-or this thread's.
    template <class Real>
    static Real from_mate(Real value, int mate) {
        return mate == 0 ? value : __shfl_xor_sync(~0U, value, mate);
    }

    uint32_t place;
    bool is_warp_together;
};

// The sums of `Units` units for each thread of a team.
template <class Real, class Team, int Units>
class tile {
  public:
    static void compute(Team team, const layer_pass<Real> &pass, uint32_t first) {
        tile sums(pass.weights + first + team.place * Units, pass.padded_units);

        sums.add_all(pass.inputs, pass.input_count);
        sums.return_to_rows(team.place);
#pragma unroll
        for (int j = 0; j < Team::threads * Units; j++)
            pass.outputs[first + j] = pass.rectified(sums.at[j / Units][j % Units]);
    }

  private:
    static constexpr int batch = 4;

    tile(const Real *biases, uint32_t stride) : weights(biases), stride(stride) {
        const weight_row<Real, Units> row(biases);

#pragma unroll
        for (int j = 0; j < Team::threads * Units; j++)
            at[j / Units][j % Units] = row.at[j % Units];
    }

    void add(Real own_input) {
        const weight_row<Real, Units> row(weights += stride);

#pragma unroll
        for (int mate = 0; mate < Team::threads; mate++) {
            const Real input = Team::from_mate(own_input, mate);

#pragma unroll
            for (int j = 0; j < Units; j++)
                at[mate][j] = multiply_add(input, row.at[j], at[mate][j]);
        }
    }

    // The threads' inputs are too many for a GPU's nearest cache, so each batch is loaded while the last is added.
    void add_all(const Real *inputs, uint32_t count) {
        const uint32_t whole = count / batch * batch;
        Real next[batch];

#pragma unroll
        for (int i = 0; i < batch; i++)
            next[i] = inputs[whole > 0 ? i : 0];
#pragma unroll 1
        for (uint32_t k = batch; k <= whole; k += batch) {
#pragma unroll
            for (int i = 0; i < batch; i++) {
                const Real input = next[i];

                next[i] = inputs[(k < whole ? k : 0) + i];
                add(input);
            }
        }
#pragma unroll 1
        for (uint32_t k = whole; k < count; k++)
            add(inputs[k]);
    }

    // Leaves this thread's row, with the units in their order.
    void return_to_rows(uint32_t place) {
#pragma unroll
        for (int j = 0; j < Team::threads * Units; j++)
            at[j / Units][j % Units] = Team::from_mate(at[j / Units][j % Units], j / Units);
#pragma unroll
        for (int bit = 1; bit < Team::threads; bit *= 2)
#pragma unroll
            for (int j = 0; j < Team::threads * Units; j++) {
                Real &low = at[j / Units][j % Units], &high = at[j / Units | bit][j % Units];
                const Real was_low = low;

                if (&low != &high && place & bit)
                    low = high, high = was_low;
            }
    }

    const Real *weights;
    const uint32_t stride;
    Real at[Team::threads][Units]; // by mate
};

// Computes as many whole tiles as are left from `first` on, and returns where they end.
template <int Units, class Team, class Real>
inline uint32_t compute_tiles(Team team, const layer_pass<Real> &pass, uint32_t first) {
#pragma unroll 1
    for (; first + Team::threads * Units <= pass.padded_units; first += Team::threads * Units)
        tile<Real, Team, Units>::compute(team, pass, first);
    return first;
}

// False if one is missing, for which a network has no answer.
template <class Real, class T>
inline bool take_features(const KappaModel *model, const T *features, Real *inputs) {
    const uint32_t count = model->feature_count;
    const bool is_scaled = model->scalings.count > 0;
    bool is_whole = true;

#pragma unroll 1
    for (uint32_t i = 0; i < count; i++) {
        const Real input = is_scaled ? (Real)scaled_feature(model, i, (double)features[i]) : (Real)(double)features[i];

        inputs[i] = input;
        is_whole &= !is_missing(input);
    }
    return is_whole;
}

// `inputs` has the features. It and `spare` each have room for the widest layer, with its padding.
template <class Real, class Team>
inline void score_network(const KappaModel *model, Team team, Real *inputs, Real *spare, double *scores) {
    uint32_t input_count = model->feature_count;

#pragma unroll 1
    for (uint32_t i = 0; i < model->layers.count; i++) {
        const KappaModelLayer layer = KAPPA_PART(model, model->layers, KappaModelLayer)[i];
        const layer_pass<Real> pass = {
            KAPPA_PART(model, layer.weights, Real), inputs, spare, input_count, KAPPA_PADDED_UNITS(layer.units),
            layer.activation == KAPPA_RELU};
        uint32_t first = 0;

        if constexpr (Team::threads > 1)
            if (team.is_warp_together) {
                first = compute_tiles<thread_sums<Real> / Team::threads>(team, pass, first);
                first = compute_tiles<16 / sizeof(Real)>(team, pass, first);
            }
        first = compute_tiles<thread_sums<Real>>(alone(), pass, first);
        compute_tiles<KAPPA_UNIT_MULTIPLE>(alone(), pass, first);
        if (layer.activation > KAPPA_RELU)
#pragma unroll 1
            for (uint32_t j = 0; j < layer.units; j++)
                spare[j] = (Real)through_curve(layer.activation, spare[j]);
        spare = inputs;
        inputs = pass.outputs;
        input_count = layer.units;
    }
#pragma unroll 1
    for (uint32_t k = 0; k < input_count; k++)
        scores[k] = inputs[k];
}

} // namespace kappa::models

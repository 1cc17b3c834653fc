// kappa.predict and kappa.predict_all. The generator picks a scorer that has room for the model.
#pragma once

#include "kappa/models/network.cuh"
#include "kappa/models/trees.cuh"
#include "kappa/program.cuh"
#include "kappa/sql/text_room.cuh"

namespace kappa::sql {

#if defined(KAPPA_HAS_SPARE_SHARED) && !defined(KAPPA_CPU)
// Each thread has a bank to itself, whichever feature it asks for. On its stack a warp's would be in many cache lines.
constexpr int shared_features = 32;
static __shared__ uint32_t shared_ranks[shared_features * detail::row_block_threads];
#else
constexpr int shared_features = 0;
extern uint32_t *shared_ranks;
#endif

template <int Features>
struct tree_scorer {
    template <class T>
    KAPPA_APART static bool score(const KappaModel *model, const T *features, double *outputs) {
        if constexpr (Features <= shared_features) {
            if (!models::score_trees<Features, detail::row_block_threads>(model, features, shared_ranks + threadIdx.x,
                                                                          outputs))
                return false;
        } else {
            uint32_t ranks[Features] = {};

            if (!models::score_trees<Features, 1>(model, features, ranks, outputs))
                return false;
        }
        models::apply_link(model, outputs);
        return true;
    }
};

#ifdef KAPPA_CPU
inline models::alone team_for(const KappaModel *) {
    return {};
}
#else
// Threads may have come here from different calls.
inline models::in_teams team_for(const KappaModel *model) {
    return {threadIdx.x % models::in_teams::threads,
            __activemask() == ~0U &&
                __all_sync(~0U, __shfl_sync(~0U, (unsigned long long)model, 0) == (unsigned long long)model)};
}
#endif

template <class Real, int Units>
struct network_scorer {
    template <class T>
    KAPPA_APART static bool score(const KappaModel *model, const T *features, double *outputs) {
        alignas(16) Real units[2 * Units];

        if (!models::take_features(model, features, units))
            return false;
        models::score_network(model, team_for(model), units, units + Units, outputs);
        models::apply_link(model, outputs);
        return true;
    }
};

template <class T, class Value>
inline T feature(const optional<Value> &value) {
    return value.is_present ? (T)value.stored : (T)models::missing();
}

template <class T>
inline array<T> features_of(T *items, int32_t count) {
    return {items, count, {count}};
}

template <class T>
inline void check_features(const KappaModel *model, const array<T> &features) {
    refuse(features.count != model->feature_count || features.dims[1] != 0, "22023",
           "a model is given the wrong number of features");
}

template <class Scorer, int Outputs, class T>
inline optional<double> predict(const KappaModel *model, const array<T> &features) {
    double outputs[Outputs];

    check_features(model, features);
    if (!Scorer::score(model, features.items, outputs))
        return {};
    return models::answer(model, outputs);
}

template <class Scorer, class T>
inline optional<array<double>> predict_all(text_room &room, const KappaModel *model, const array<T> &features) {
    const int32_t count = (int32_t)model->labels.count;

    check_features(model, features);
    room.take(-room.used & (alignof(double) - 1));

    double *outputs = (double *)room.take(count * (int64_t)sizeof(double));

    if (!Scorer::score(model, features.items, outputs))
        return {};
    return array<double>{outputs, count, {count}};
}

} // namespace kappa::sql

// Handles of the vendor libraries whose headers came before this one. A handle lasts as long as its stream.
#pragma once

#include "kappa/host/launch.cuh"

namespace kappa {
namespace detail {

enum library { cublas_library, cusparse_library };

// `prepare` runs once in each flow, to undo what an earlier body may have set.
template <class Handle, class Status, class Prepare>
Handle library_handle(library which, Status (*create)(Handle *), Prepare prepare, site at) {
    cudaStream_t raw = stream(at);
    auto *handle = (Handle *)kappa_host_library_handle(which);
    if (!*handle) {
        Handle created;
        check(create(&created), at);
        *handle = created;
    }
    if (!(running_flow->prepared_libraries >> which & 1))
        prepare(*handle, raw);
    running_flow->prepared_libraries |= 1u << which;
    return *handle;
}

} // namespace detail

#ifdef CUBLAS_VER_MAJOR
inline void check(cublasStatus_t status, detail::site at = {}) {
    if (status != CUBLAS_STATUS_SUCCESS)
        detail::fail_at(at, "38000", "a cuBLAS call failed with %s", cublasGetStatusName(status));
}

inline cublasHandle_t cublas(detail::site at = {}) {
    auto prepare = [at](cublasHandle_t handle, cudaStream_t raw) {
        check(cublasSetStream_v2(handle, raw), at);
        check(cublasSetPointerMode_v2(handle, CUBLAS_POINTER_MODE_HOST), at);
        check(cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH), at);
    };
    return detail::library_handle(detail::cublas_library, cublasCreate_v2, prepare, at);
}
#endif

#ifdef CUSPARSE_VER_MAJOR
inline void check(cusparseStatus_t status, detail::site at = {}) {
    if (status != CUSPARSE_STATUS_SUCCESS)
        detail::fail_at(at, "38000", "a cuSPARSE call failed with %s", cusparseGetErrorName(status));
}

inline cusparseHandle_t cusparse(detail::site at = {}) {
    auto prepare = [at](cusparseHandle_t handle, cudaStream_t raw) {
        check(cusparseSetStream(handle, raw), at);
        check(cusparseSetPointerMode(handle, CUSPARSE_POINTER_MODE_HOST), at);
    };
    return detail::library_handle(detail::cusparse_library, cusparseCreate, prepare, at);
}
#endif

} // namespace kappa

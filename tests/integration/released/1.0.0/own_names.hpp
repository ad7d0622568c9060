#pragma once

// The folders here hold programs that were written against a release. They must build and pass unchanged.
//
// Like many programs, they take in the whole namespace and have common names of their own.

using namespace trainkern;  // NOLINT(google-global-names-in-headers)

struct Linear {};
struct LayerNorm {};
struct Sgd {};
struct SgdOptions {};
struct Optimizer {};
inline constexpr int linear_warmup = 0, linear_decay = 0, cosine_decay = 0, step_decay = 0, clip_grad_value = 0;

// A use is ambiguous, and fails to compile, if the library has gained the name.
static_assert(sizeof(Linear) + sizeof(LayerNorm) + sizeof(Sgd) + sizeof(SgdOptions) + sizeof(Optimizer) > 0);
static_assert(linear_warmup + linear_decay + cosine_decay + step_decay + clip_grad_value == 0);

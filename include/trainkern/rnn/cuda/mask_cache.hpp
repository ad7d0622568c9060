#pragma once

#include <span>

#include "trainkern/dropout/cuda/mask.hpp"
#include "trainkern/rnn/mask_cache.hpp"

namespace trainkern::cuda {

using trainkern::RnnDropout;

/// The host's RnnMaskCache, which draws the same masks on the device.
///
/// A graph holds the keys that it was captured with: advance the context's key_offset by those that a step takes.
class RnnMaskCache : public detail::MaskCache<DropoutMask> {
 public:
  using MaskCache::MaskCache;

  std::span<const DropoutMask> input_masks(Index batch, Index inputs, const Context& context = {}) {
    detail::gpu::Call call("cuda::RnnMaskCache::input_masks", context);
    return get(call.check, input_, batch, inputs, detail::gpu::MaskAccess(call));
  }

  std::span<const DropoutMask> recurrent_masks(Index batch, Index units, const Context& context = {}) {
    detail::gpu::Call call("cuda::RnnMaskCache::recurrent_masks", context);
    return get(call.check, recurrent_, batch, units, detail::gpu::MaskAccess(call));
  }
};

}  // namespace trainkern::cuda

#pragma once

// Saving and loading, with the parser of JSON.

#include <filesystem>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <trainkern/checkpoint.hpp>
#include <vector>

#include "kernels/instance.hpp"

namespace trainkern::detail {

TEST_KERNEL(Header parse_header<void>(std::string_view, const std::string&, Index));
TEST_KERNEL(std::string format_header<void>(std::string_view, const Header&));
TEST_KERNEL(SplitIndex read_index<void>(const InputFile&));
TEST_KERNEL(std::unique_ptr<StoredFile> join_links<void>(const std::list<SafetensorsFile>&, TensorsByName&));

TEST_KERNEL(OutgoingTensors checkpoint_tensors<void>(const Module&, const SavedOptimizers&, bool));
TEST_KERNEL(FileId write_and_commit<void>(AtomicFile&, std::string_view, const std::vector<OutgoingTensor>&,
                                          const Metadata&, const Metadata&));
TEST_KERNEL(class PlannedSave<void>);
TEST_KERNEL(void remove_stale_links<void>(const std::filesystem::path&) noexcept);
TEST_KERNEL(void run_save<void>(const std::filesystem::path&, const Module&, const SavedOptimizers&,
                                const SaveOptions&));
TEST_KERNEL(void run_load<void>(std::string_view, const std::filesystem::path&, const LoadOptions&,
                                const std::function<void(Restore&)>&));
TEST_KERNEL(void prepare_load<void>(Restore&, Module&, const LoadedOptimizers&));

TEST_KERNEL(std::vector<OutgoingTensor> torch_tensors<void>(const TorchListing&, const std::string&));
TEST_KERNEL(std::vector<OutgoingTensor> torch_tensors<void>(TorchListing&, const std::string&, const Checkpoint&));
TEST_KERNEL(void prepare_torch_load<void>(Restore&, TorchListing));
TEST_KERNEL(void refuse_dropping_the_rest<void>(const std::filesystem::path&, const std::string&));

}  // namespace trainkern::detail

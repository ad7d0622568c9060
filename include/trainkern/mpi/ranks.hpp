#pragma once

// The C++ bindings left the standard with MPI 3, and would need a library of their own.
#if !defined(OMPI_SKIP_MPICXX)
#define OMPI_SKIP_MPICXX 1
#endif
#if !defined(MPICH_SKIP_MPICXX)
#define MPICH_SKIP_MPICXX 1
#endif

#include <mpi.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>

#include "trainkern/core/check.hpp"
#include "trainkern/core/context.hpp"
#include "trainkern/core/key_index.hpp"
#include "trainkern/core/workspace.hpp"

namespace trainkern::detail {

/// A digest of what must be the same on all ranks.
class Signature {
 public:
  template <class... Parts>
  explicit Signature(const Parts&... parts) {
    add(parts...);
  }

  template <class... Parts>
  void add(const Parts&... parts) {
    (mix(parts), ...);
  }
  [[nodiscard]] std::int64_t value() const { return static_cast<std::int64_t>(hash_ >> 1); }

 private:
  template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
  void mix(T number) { hash_ = hash_key(static_cast<std::int64_t>(hash_) ^ static_cast<std::int64_t>(number)) + 1; }
  void mix(double number) { mix(std::bit_cast<std::int64_t>(number)); }
  void mix(std::string_view text) {
    for (const char byte : text) mix(byte);
    mix(text.size());
  }

  std::uint64_t hash_ = 0;
};

/// The ranks of a communicator, in one public call. Only collectives are used, so the caller's own messages
/// on it are never disturbed.
class Ranks {
 public:
  /// Throws Error if MPI is not running or may not be called from this thread, or if the communicator is null or an
  /// intercommunicator.
  Ranks(const FunctionName& function, MPI_Comm comm) : check{function}, comm_(comm) {
    int initialized = 0, finalized = 0;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    check.that(initialized != 0 && finalized == 0, "MPI is not running: call it between MPI_Init and MPI_Finalize");
    check_calling_thread();
    check.that(comm != MPI_COMM_NULL, "the communicator is MPI_COMM_NULL");
    int between_groups = 0;
    call(MPI_Comm_test_inter(comm, &between_groups));
    check.that(between_groups == 0,
               "the communicator is an intercommunicator: merge it with MPI_Intercomm_merge first");
    call(MPI_Comm_rank(comm, &rank_));
    call(MPI_Comm_size(comm, &size_));
  }

  [[nodiscard]] MPI_Comm comm() const { return comm_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// Throws Error if the context has threads that MPI has not been told of. Call it within together().
  void check_threads(const Context& context) const {
    const bool has_threads = context.executor != nullptr && context.executor->concurrency() > 1;
    check.that(!has_threads || thread_level_ >= MPI_THREAD_FUNNELED,
               "the context has threads, but MPI was started for one: call MPI_Init_thread with MPI_THREAD_FUNNELED "
               "in place of MPI_Init");
  }

  /// Throws Error if an MPI call has failed. MPI reports that only if the communicator's error handler returns.
  void call(int status) const {
    if (status == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(status, text.data(), &length);
    fail(check.function, "MPI failed: ", text.data());
  }

  /// Runs work(), which must not communicate. If it throws on any rank, every rank throws Error with the
  /// message of the lowest such rank, so none is left waiting.
  ///
  /// All throw too if the function, or what work() has put into `signature`, differs between ranks.
  template <class Work>
  void together(const Work& work, const Signature& signature = Signature()) const {
    try {
      work();
    } catch (const std::exception& error) {
      check_all_ranks(error.what(), signature);
    } catch (...) {
      check_all_ranks("an exception that is no std::exception was thrown", signature);
    }
    check_all_ranks(nullptr, signature);
  }

  /// The collective part of together(): `fault` is this rank's error message, or null. Throws Error on all ranks if any
  /// has a fault, or if their signatures differ.
  void check_all_ranks(const char* fault, Signature signature = Signature()) const {
    signature.add(check.function.owner, check.function.member);
    // One minimum finds the lowest rank with a fault, the least signature and, negated, the greatest.
    std::array<std::int64_t, 3> least{fault != nullptr ? rank_ : size_, signature.value(), -signature.value()};
    call(MPI_Allreduce(MPI_IN_PLACE, least.data(), 3, MPI_INT64_T, MPI_MIN, comm_));
    if (const auto culprit = static_cast<int>(least[0]); culprit < size_)
      throw Error(message_from(culprit, fault != nullptr ? fault : "") + " (on rank " + std::to_string(culprit) + ")");
    const bool same_signatures = least[1] == -least[2];
    check.that(
        same_signatures,
        "the ranks differ: all must make the same calls in the same order, on "
        "the same tables, with the same arguments, and on models with the same shapes, options and frozen parts");
  }

  /// The largest magnitude on any rank, or NaN if any rank has one.
  [[nodiscard]] double largest(double value) const {
    // As integers, the bits of magnitudes sort as the magnitudes do, and those of NaN lie above infinity's.
    auto bits = std::bit_cast<std::int64_t>(std::abs(value));
    call(MPI_Allreduce(MPI_IN_PLACE, &bits, 1, MPI_INT64_T, MPI_MAX, comm_));
    return std::bit_cast<double>(bits);
  }

  /// Whether the condition holds on every rank.
  [[nodiscard]] bool all(bool condition) const { return sum(condition ? 0 : 1) == 0; }

  [[nodiscard]] Index sum(std::int64_t value) const {
    call(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_SUM, comm_));
    return value;
  }

  /// Sends in several pieces if there are more bytes than MPI's int can count.
  template <class T>
  void broadcast(T* values, Index count, int root, Index most_bytes = INT_MAX) const {
    auto* const bytes = reinterpret_cast<std::byte*>(values);
    for (Index done = 0; done < count * size_of<T>; done += most_bytes) {
      const auto piece = static_cast<int>(std::min(most_bytes, count * size_of<T> - done));
      call(MPI_Bcast(bytes + done, piece, MPI_BYTE, root, comm_));
    }
  }

  Check check;

 private:
  void check_calling_thread() {
    int is_main = 0;
    call(MPI_Query_thread(&thread_level_));
    call(MPI_Is_thread_main(&is_main));
    check.that(is_main != 0 || thread_level_ >= MPI_THREAD_SERIALIZED,
               "this is not the thread that started MPI: call it from that one, or give MPI_Init_thread "
               "MPI_THREAD_SERIALIZED");
  }

  /// Broadcasts the message of `root` in pieces, so that a rank without the memory for it still takes part to the end.
  [[nodiscard]] std::string message_from(int root, std::string_view own) const {
    std::size_t length = own.size();
    broadcast(&length, 1, root);
    std::string message;
    try {
      message.reserve(length);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the message is cut short
    }
    std::array<char, 1024> piece{};
    for (std::size_t done = 0; done < length; done += piece.size()) {
      const std::size_t size = std::min(piece.size(), length - done);
      if (rank_ == root) own.copy(piece.data(), size, done);
      broadcast(piece.data(), static_cast<Index>(size), root);
      message.append(piece.data(), std::min(size, message.capacity() - message.size()));
    }
    return message;
  }

  MPI_Comm comm_;
  int rank_ = 0, size_ = 1, thread_level_ = MPI_THREAD_SINGLE;
};

/// A count for a message that cannot be split. Throws Error if it is beyond MPI's int.
inline int message_count(const Check& check, Index count, const char* unit) {
  check.that(count <= INT_MAX, "a message would have ", count, " ", unit, ", but MPI counts no more than ", INT_MAX);
  return static_cast<int>(count);
}

/// Where each rank's rows lie in an array.
struct RankRows {
  int* counts = nullptr;
  int* starts = nullptr;

  void allocate(Arena& arena, const Ranks& ranks) {
    counts = arena.take<int>(ranks.size());
    starts = arena.take<int>(ranks.size());
  }

  /// Puts the ranks one after the other, and returns the rows of all.
  Index set_starts(const Ranks& ranks) const {
    Index end = 0;
    for (int rank = 0; rank < ranks.size(); ++rank) {
      starts[rank] = static_cast<int>(end);
      end = message_count(ranks.check, end + counts[rank], "rows");
    }
    return end;
  }
};

/// MPI's type for a row of that many bytes, so that messages count rows.
class RowType {
 public:
  RowType(const Ranks& ranks, Index bytes) {
    ranks.call(MPI_Type_contiguous(message_count(ranks.check, bytes, "bytes a row"), MPI_BYTE, &type_));
    ranks.call(MPI_Type_commit(&type_));
  }
  ~RowType() { MPI_Type_free(&type_); }
  RowType(const RowType&) = delete;
  RowType& operator=(const RowType&) = delete;

  [[nodiscard]] MPI_Datatype get() const { return type_; }

 private:
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

}  // namespace trainkern::detail

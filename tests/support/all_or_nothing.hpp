#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <new>

#include "support/allocations.hpp"
#include "trainkern/core/error.hpp"

namespace trainkern::test {

/// What became of a call under a fault.
struct Outcome {
  bool struck = false, threw = false;
};

template <class Fault, class Call>
Outcome under(const Fault& fault, const Call& call) {
  try {
    call();
    return {.struck = fault.struck()};
  } catch (const Error&) {
    return {.struck = fault.struck(), .threw = true};
  } catch (const std::bad_alloc&) {
    return {.struck = fault.struck(), .threw = true};
  }
}

/// Makes the first, second, ... last allocation of call() fail, each time on a new Subject(arguments...). Its state()
/// must then be as it was, and a second call() must end where a call without a fault does.
///
/// Every other time, all later allocations fail too, which shows those that are made while an exception unwinds.
template <class Subject, class Call, class... Arguments>
testing::AssertionResult all_or_nothing(const Call& call, const Arguments&... arguments) {
  Subject undisturbed(arguments...);
  const auto before = undisturbed.state();
  call(undisturbed);
  const auto after = undisturbed.state();
  if (before == after) return testing::AssertionFailure() << "the call changes nothing";

  for (std::int64_t number = 0;; ++number) {
    Subject subject(arguments...);
    const Outcome outcome = under(FailingAllocation(number, number % 2 == 1), [&] { call(subject); });
    if (outcome.threw && !outcome.struck) return testing::AssertionFailure() << "it throws without a fault";
    if (outcome.threw && subject.state() != before)
      return testing::AssertionFailure() << "the failure of allocation " << number << " changes it";
    if (outcome.threw) call(subject);
    if (subject.state() != after)
      return testing::AssertionFailure() << "after the failure of allocation " << number << " it ends elsewhere";
    if (!outcome.struck)
      return number > 0 ? testing::AssertionSuccess() : testing::AssertionFailure() << "it never allocates";
  }
}

}  // namespace trainkern::test

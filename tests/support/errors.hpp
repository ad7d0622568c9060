#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "trainkern/core/error.hpp"

namespace trainkern::test {

/// Whether call() throws an Error whose message holds `words`.
template <class Call>
testing::AssertionResult refuses(Call call, std::string_view words) {
  try {
    call();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is \"" << error.what() << "\"";
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace trainkern::test

/// EXPECT_REFUSED("words of the message", expression)
#define EXPECT_REFUSED(words, ...) EXPECT_TRUE(trainkern::test::refuses([&] { static_cast<void>(__VA_ARGS__); }, words))

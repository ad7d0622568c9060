#pragma once

// Defines UNDER_THREAD_SANITIZER in such a build. GCC and Clang each have their own way to say so.

#if defined(__SANITIZE_THREAD__)
#define UNDER_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define UNDER_THREAD_SANITIZER
#endif
#endif

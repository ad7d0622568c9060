#pragma once

// BED_HAS_ASAN, and AddressSanitizer's interface where it is on.

#if defined(__SANITIZE_ADDRESS__)
#define BED_HAS_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define BED_HAS_ASAN
#endif
#endif

#if defined(BED_HAS_ASAN)
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#endif

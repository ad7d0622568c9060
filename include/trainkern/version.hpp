#pragma once

// The one place where the version is written: CMake reads it from here.
// Within a major version, every name outside trainkern::detail keeps working.
#define TRAINKERN_VERSION_MAJOR 2
#define TRAINKERN_VERSION_MINOR 0
#define TRAINKERN_VERSION_PATCH 0

/// For the preprocessor: 10203 is version 1.2.3.
#define TRAINKERN_VERSION (TRAINKERN_VERSION_MAJOR * 10000 + TRAINKERN_VERSION_MINOR * 100 + TRAINKERN_VERSION_PATCH)

// The library trainkern::precompiled: each instance that the headers name with TRAINKERN_DETAIL_PRECOMPILED.

#define TRAINKERN_DETAIL_BUILDS_PRECOMPILED

#include <trainkern/trainkern.hpp>

#include <cstdint>
#include <string>

#include "support/contexts.hpp"
#include "support/matrices.hpp"
#include "trainkern/checkpoint/cpu/crc32.hpp"

namespace trainkern::test {
namespace {

ISA_SUITE(Crc);

TEST_P(Crc, IsZlibs) {
  const std::string text = "The quick brown fox jumps over the lazy dog";
  for (Index cut = 0; cut <= std::ssize(text); ++cut) {
    detail::Crc32 crc;
    crc.add(text.data(), cut, GetParam());
    crc.add(text.data() + cut, std::ssize(text) - cut, GetParam());
    EXPECT_EQ(crc.hex(), "414fa339");
  }
}

TEST_P(Crc, OfALongMessageIsThatOfItsShortPieces) {
  Random random(1);
  std::string bytes(130'000, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random.bits());
  for (int trial = 0; trial < 40; ++trial) {
    // Half of the sizes lie at the edge of a block.
    const Index size =
        trial % 2 == 0 ? random.between(0, 120'000) : 4800 * random.between(1, 24) + random.between(-1, 1);
    const Index start = random.between(0, 70);
    detail::Crc32 folded, plain;
    folded.add(bytes.data(), start, GetParam());
    folded.add(bytes.data() + start, size, GetParam());
    for (Index done = 0; done < start + size; done += 1000)
      plain.add(bytes.data() + done, std::min<Index>(1000, start + size - done));
    ASSERT_EQ(folded.hex(), plain.hex()) << size << " bytes after " << start;
  }
}

}  // namespace
}  // namespace trainkern::test

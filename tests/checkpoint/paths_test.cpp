// A save goes where `open` would write, and keeps who may use the file.

#include <sys/stat.h>
#include <unistd.h>

#include "scratch.hpp"

namespace trainkern::test {
namespace {

using SavePath = WithScratch;
namespace fs = std::filesystem;

float first_weight(const fs::path& path) {
  Affine model;
  load(path, model);
  return model.kernel.value()(0, 0);
}

TEST_F(SavePath, ALinkIsFollowedToATargetThatIsNotThereYet) {
  fs::create_directory(folder / "run");
  fs::create_symlink("run/best", folder / "latest");
  fs::create_symlink("../target", folder / "run/best");
  save(folder / "latest", Affine(2));
  EXPECT_TRUE(fs::is_symlink(folder / "latest") && fs::is_symlink(folder / "run/best"));
  EXPECT_EQ(first_weight(folder / "target"), 2);

  fs::create_symlink("loop", folder / "loop");
  EXPECT_REFUSED("cannot follow the link", save(folder / "loop", Affine()));
  fs::create_symlink("absent/file", folder / "astray");
  EXPECT_REFUSED("No such file", save(folder / "astray", Affine()));
  EXPECT_TRUE(fs::is_symlink(folder / "loop") && fs::is_symlink(folder / "astray"));
}

TEST_F(SavePath, ALinkIsFollowedAndPermissionsAreKept) {
  save(file, Affine(1));
  const auto own = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(file, own);
  fs::create_symlink(file, folder / "latest");
  save(folder / "latest", Affine(2));
  EXPECT_TRUE(fs::is_symlink(folder / "latest"));
  EXPECT_EQ(fs::status(file).permissions(), own);
  Affine model;
  load(file, model);
  EXPECT_EQ(snapshot(model), snapshot(Affine(2)));
}

TEST_F(SavePath, TheLongestNameAndTheLongestPathAreTaken) {
  const auto longest_name = static_cast<std::size_t>(::pathconf(folder.c_str(), _PC_NAME_MAX));
  save(folder / std::string(longest_name, 'n'), Affine(2));
  EXPECT_EQ(first_weight(folder / std::string(longest_name, 'n')), 2);
  EXPECT_REFUSED("too long", save(folder / std::string(longest_name + 1, 'n'), Affine()));

  const auto longest_path = static_cast<std::size_t>(::pathconf(folder.c_str(), _PC_PATH_MAX)) - 1;
  fs::path deep = folder;
  while (deep.native().size() + 150 < longest_path) fs::create_directory(deep /= std::string(100, 'd'));
  deep /= std::string(longest_path - deep.native().size() - 1, 'f');
  save(deep, Affine(3));
  EXPECT_EQ(first_weight(deep), 3);
}

TEST_F(SavePath, RootKeepsTheOwnerGroupAndMode) {
  save(file, Affine(1));
  if (::chown(file.c_str(), 1234, 5678) != 0) GTEST_SKIP() << "only root can give a file away";
  ASSERT_EQ(::chmod(file.c_str(), 0640), 0);
  save(file, Affine(2));
  struct stat status {};
  ASSERT_EQ(::stat(file.c_str(), &status), 0);
  EXPECT_EQ(status.st_uid, 1234U);
  EXPECT_EQ(status.st_gid, 5678U);
  EXPECT_EQ(status.st_mode & 07777, 0640U);
}

TEST_F(SavePath, AFileThatMayNotBeWrittenIsRefusedAndAFolderNeedNotBeReadable) {
  save(file, Affine(1));
  fs::permissions(file, fs::perms::owner_read | fs::perms::others_read);
  fs::permissions(folder, static_cast<fs::perms>(0333));
  const bool was_root = ::geteuid() == 0;
  if (was_root && ::seteuid(1234) != 0) GTEST_SKIP() << "root may write any file, and cannot become another user here";
  EXPECT_REFUSED("cannot write the file: Permission denied", save(file, Affine(2)));
  EXPECT_NO_THROW(save(folder / "new", Affine(3)));
  ASSERT_TRUE(!was_root || ::seteuid(0) == 0);
  fs::permissions(folder, fs::perms::owner_all);
  EXPECT_EQ(first_weight(file), 1);
  EXPECT_EQ(first_weight(folder / "new"), 3);
}

}  // namespace
}  // namespace trainkern::test

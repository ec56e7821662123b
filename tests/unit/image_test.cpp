#include <archive_entry.h>

#include "image/ext4.h"
#include "image/kernel.h"
#include "support.h"
#include "sys/process.h"

namespace paddock::test {
namespace {

TEST(Ext4Image, KeepsWhatTheArchiveHolds) {
  const TemporaryFolder folder;
  const fs::path root = folder.path() / "root";
  fs::create_directories(root / "many");
  const std::string content = sys::random_bytes(3 * kMiB + 1);
  sys::write_file(root / "large é", content);
  fs::permissions(root / "large é", fs::perms(04751));
  fs::create_hard_link(root / "large é", root / "linked");
  fs::create_symlink(std::string(200, 't'), root / "long");
  for (int i = 0; i < 500; ++i) sys::write_file(root / "many" / fmt::format("file-number-{}", i), "");
  const fs::path tar_file = folder.path() / "tar";
  sys::run_program(
      {"tar", "-c", "--format=gnu", "--owner=:70000", "--group=:5", "-f", tar_file, "-C", root, "."});

  const fs::path disk_file = folder.path() / "disk";
  const std::string archive = sys::read_file(tar_file);
  image::TarReader tar([rest = std::string_view(archive)]() mutable { return std::exchange(rest, {}); });
  image::Ext4Image disk(disk_file, 64 * kMiB);
  while (archive_entry* entry = tar.next())
    disk.add(image::normal_path(archive_entry_pathname(entry)), entry, tar);
  EXPECT_TRUE(disk.read_file("large é") == content);
  disk.finish();

  EXPECT_EQ(error_of([&] { sys::run_program({"e2fsck", "-fn", disk_file}); }), "");
  const auto ask = [&](const char* request) {
    return sys::run_program({"debugfs", "-R", request, disk_file});
  };
  const std::string linked = ask("stat linked");
  for (const char* fact : {"Mode:  04751", "User: 70000", "Group:     5", "Links: 2"}) {
    EXPECT_TRUE(contains(linked, fact)) << linked;
  }
  EXPECT_TRUE(contains(ask("cat long"), std::string(200, 't')));
  EXPECT_TRUE(contains(ask("ls many"), "file-number-499"));
}

TEST(Ext4Image, PathsStayInside) {
  EXPECT_EQ(image::normal_path("./"), "");
  EXPECT_EQ(image::normal_path("../../etc/./passwd"), "etc/passwd");
  EXPECT_EQ(image::normal_path("/usr//bin/"), "usr/bin");
}

TEST(Kernel, ModulesComeAfterWhatTheyNeed) {
  const auto modules = image::boot_modules(
      "k/other.ko.xz: k/overlay.ko.xz\nk/virtio_net.ko.xz: k/net_failover.ko.xz k/failover.ko.xz\n"
      "k/overlay.ko.xz: k/failover.ko.xz\n");
  EXPECT_EQ(modules, (std::vector<std::string>{"k/failover.ko.xz", "k/net_failover.ko.xz",
                                               "k/virtio_net.ko.xz", "k/overlay.ko.xz"}));
}

TEST(Kernel, SomethingElseIsRefused) {
  EXPECT_TRUE(contains(error_of([] { image::unpack_kernel(std::string(5000, '\x7f')); }), "known format"));
}

}  // namespace
}  // namespace paddock::test

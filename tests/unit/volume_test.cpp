#include <fcntl.h>

#include <random>

#include <gtest/gtest.h>

#include "link/bytes.h"
#include "support.h"
#include "volume/folder.h"
#include "volume/service.h"

namespace paddock::volume {
namespace {

using files::Op;

struct Outcome {
  int error;
  files::Attributes attributes;
  std::uint64_t count;
  std::string data;
};

// A volume's service, beside a folder that it must never touch.
class ServedVolume {
 public:
  static constexpr std::uint64_t kSize = 256 * kKiB;

  ServedVolume() {
    folder.make(kSize);
    fs::create_directory(outside());
    sys::write_file(outside() / "secret", "secret");
    restart();
  }

  fs::path outside() const { return home_.path() / "outside"; }
  fs::path host(const std::string& path) const { return folder.data() / kFilesFolder / path; }
  void restart() { service.emplace(sys::open_file(folder.data(), O_RDONLY | O_DIRECTORY), kSize); }

  Outcome ask(const files::Request& request, const Client& client = {"one", false}) {
    const std::string bytes = files::encode(request);
    link::ByteQueue replies;
    service->answer(client, files::parse_request(bytes).value(), replies);
    const files::Reply reply = files::parse_reply(replies.view()).value_or(files::Reply());
    return {reply.head.error, reply.head.attributes, reply.head.count, std::string(reply.data)};
  }

  files::NodeId make(files::NodeId in, std::string_view name, std::uint32_t type = S_IFREG) {
    return ask({{.op = Op::make, .node = in, .mode = type | 0644}, name}).attributes.node;
  }

  std::uint64_t used() {
    return link::number_at<files::Space>(ask({{.op = Op::measure}}).data, 0).used_bytes;
  }

  // All that a client can see.
  std::string describe(files::NodeId top = files::kRoot) {
    std::string text;
    const Outcome listed = ask({{.op = Op::list, .node = top, .count = 1000}});
    for (const auto& [file, name] : files::parse_entries(listed.data)) {
      text +=
          fmt::format("{} {} {:o} {} {} {} [", name, file.node, file.mode, file.uid, file.links, file.size);
      text += (S_ISDIR(file.mode) ? describe(file.node) : "") + "]\n";
    }
    return text;
  }

  bool is_outside_untouched() const {
    const auto count = [](const fs::path& path) { return std::distance(fs::directory_iterator(path), {}); };
    return count(home_.path()) == 2 && count(outside()) == 1 && count(folder.path) == 2 &&
           sys::read_file(outside() / "secret") == "secret";
  }

  // As if the service had died before it could note that the change in this slot was made.
  void unfinish(std::size_t slot) const {
    Journal journal(sys::open_file(folder.data() / kJournalsFolder, O_RDONLY), "one");
    Journal::Record record = journal.at(slot);
    record.is_done = 0;
    record.count = 0;
    journal.put(slot, record);
  }

 private:
  test::TemporaryFolder home_;

 public:
  Folder folder{home_.path() / "volume"};
  std::optional<Service> service;
};

TEST(Volume, NoNameIsAPath) {
  ServedVolume volume;
  const files::NodeId file = volume.make(files::kRoot, "file");
  const std::string absolute = volume.outside() / "secret";
  for (const std::string& name : {std::string(), std::string("."), std::string(".."), std::string("../usage"),
                                  std::string("../../../outside/new"), absolute, std::string("..\0x", 4)}) {
    const files::NodeId root = files::kRoot;
    EXPECT_EQ(volume.ask({{.op = Op::look_up, .node = root}, name}).error, ENOENT) << name;
    EXPECT_EQ(volume.ask({{.op = Op::remove, .node = root}, name}).error, ENOENT) << name;
    EXPECT_EQ(volume.ask({{.op = Op::make, .node = root, .mode = S_IFREG}, name}).error, EINVAL) << name;
    EXPECT_EQ(volume.ask({{.op = Op::link, .node = file, .other = root}, name}).error, EINVAL) << name;
    EXPECT_EQ(volume.ask({{.op = Op::rename, .node = root, .other = root}, "file", name}).error, EINVAL)
        << name;
  }
  EXPECT_EQ(volume.ask({{.op = Op::list, .node = volume.make(files::kRoot, "x")}}).error, ENOTDIR);
  EXPECT_EQ(volume.ask({{.op = Op::list, .node = 2}}).error, ESTALE) << "the folder of held files";
  EXPECT_TRUE(volume.is_outside_untouched());
}

TEST(Volume, ADraftIsOnlyAVisitorsAndKeepsToTheLimits) {
  ServedVolume volume;
  const Client visitor{std::string(kVisitorPrefix) + "1", false};
  const std::uint64_t empty = volume.used();
  const files::RequestHead making{.op = Op::make, .flags = files::flag::kDraft, .mode = S_IFREG};
  const auto name = [&](files::NodeId draft, const std::string& text, const Client& client) {
    return volume
        .ask({{.op = Op::link, .node = draft, .other = files::kRoot, .flags = files::flag::kDraft}, text},
             client)
        .error;
  };
  EXPECT_EQ(volume.ask({making}).error, ESTALE) << "a sandbox must name a folder";
  EXPECT_EQ(volume.ask({making}, {visitor.name, true}).error, EROFS);

  const files::NodeId draft = volume.ask({making}, visitor).attributes.node;
  EXPECT_EQ(name(draft, "taken", {"one", false}), ENOENT);
  EXPECT_EQ(name(draft, "../outside", visitor), EINVAL);
  EXPECT_EQ(volume.describe(), "");
  volume.restart();
  EXPECT_EQ(volume.used(), empty);

  int error = 0;
  for (int i = 0; i < 1000 && error == 0; ++i)
    error = name(volume.ask({making}, visitor).attributes.node, std::to_string(i), visitor);
  EXPECT_EQ(error, ENOSPC);
  volume.service->forget(visitor.name);
  EXPECT_LE(volume.used(), ServedVolume::kSize);
}

TEST(Volume, FollowsNoLinkEvenOneSwappedInOnTheHost) {
  ServedVolume volume;
  const std::string target = volume.outside();
  const files::NodeId soft =
      volume.ask({{.op = Op::make, .node = files::kRoot, .mode = S_IFLNK}, "soft", target}).attributes.node;
  EXPECT_EQ(volume.ask({{.op = Op::look_up, .node = soft}, "secret"}).error, ENOTDIR);
  EXPECT_EQ(volume.ask({{.op = Op::read, .node = soft, .count = 4096}}).data, target);

  const files::NodeId folder = volume.make(files::kRoot, "folder", S_IFDIR);
  const files::NodeId file = volume.make(files::kRoot, "file");
  for (const auto& [name, to] : {std::pair("folder", target), std::pair("file", target + "/secret")}) {
    fs::remove(volume.host(name));
    fs::create_symlink(to, volume.host(name));
  }
  EXPECT_EQ(volume.ask({{.op = Op::make, .node = folder, .mode = S_IFREG}, "new"}).error, ELOOP);
  EXPECT_EQ(volume.ask({{.op = Op::write, .node = file}, "", "spoilt"}).error, ELOOP);
  volume.restart();
  EXPECT_EQ(volume.ask({{.op = Op::look_up, .node = files::kRoot}, "file"}).error, ENOENT);
  volume.folder.remove();
  EXPECT_EQ(sys::read_file(volume.outside() / "secret"), "secret");
}

TEST(Volume, MakesEachChangeOnceWhereverItCrashes) {
  enum class Crash : std::uint8_t { none, after_the_record, before_the_record };
  for (const Crash crash : {Crash::none, Crash::after_the_record, Crash::before_the_record}) {
    ServedVolume volume;
    const files::NodeId root = files::kRoot;
    const files::NodeId log = volume.make(root, "log");
    std::uint64_t token = 0;
    for (files::Request request : std::vector<files::Request>{
             {{.op = Op::append, .node = log}, "", "once"},
             {{.op = Op::make, .node = root, .mode = S_IFREG}, "a"},
             {{.op = Op::rename, .node = root, .other = root}, "a", "b"},
             {{.op = Op::link, .node = log, .other = root}, "c"},
             {{.op = Op::rename, .node = root, .other = root, .flags = files::flag::kExchange}, "b", "c"},
             {{.op = Op::remove, .node = root}, "c"}}) {
      request.head.token = ++token;
      const Outcome first = volume.ask(request);
      const std::string state = volume.describe();
      if (crash == Crash::before_the_record) volume.unfinish(0);
      if (crash != Crash::none) volume.restart();
      const Outcome again = volume.ask(request);
      EXPECT_EQ(std::tuple(0, 0, first.count, first.attributes.node, state),
                std::tuple(first.error, again.error, again.count, again.attributes.node, volume.describe()))
          << token;
    }
    EXPECT_EQ(sys::read_file(volume.host("b")), "once");
  }
}

TEST(Volume, MakesAChangeThatACrashCameBefore) {
  ServedVolume volume;
  const files::Request append{
      {.op = Op::append, .token = 7, .node = volume.make(files::kRoot, "log")}, "", "once"};
  volume.ask(append);
  volume.unfinish(0);
  fs::resize_file(volume.host("log"), 0);
  volume.restart();
  EXPECT_EQ(volume.ask(append).count, 4);
  EXPECT_EQ(sys::read_file(volume.host("log")), "once");
  // A fork's child is another client, as if it had been made just before the call.
  EXPECT_EQ(volume.ask(append, {"child", false}).count, 4);
  EXPECT_EQ(sys::read_file(volume.host("log")), "onceonce");
}

TEST(Volume, KeepsADeletedFileUntilItsLastHolderHasGone) {
  ServedVolume volume;
  const std::uint64_t empty = volume.used();
  const files::NodeId file = volume.make(files::kRoot, "file");
  volume.ask({{.op = Op::write, .node = file}, "", "kept"});
  for (const char* client : {"one", "two"}) volume.ask({{.op = Op::open, .node = file}}, {client, true});
  volume.ask({{.op = Op::remove, .node = files::kRoot}, "file"});
  volume.restart();
  volume.ask({{.op = Op::close, .node = file}});
  EXPECT_EQ(volume.ask({{.op = Op::read, .node = file, .count = 9}}).data, "kept");
  EXPECT_GT(volume.used(), empty);
  volume.service->forget("two");
  EXPECT_EQ(volume.ask({{.op = Op::stat, .node = file}}).error, ESTALE);
  EXPECT_EQ(volume.used(), empty);
}

TEST(Volume, TakesInWhatAnOperatorAdds) {
  ServedVolume volume;
  sys::write_file(volume.host("added"), "text", 0644);
  volume.restart();
  const files::Attributes found = volume.ask({{.op = Op::look_up, .node = files::kRoot}, "added"}).attributes;
  volume.restart();
  EXPECT_EQ(volume.ask({{.op = Op::read, .node = found.node, .count = 9}}).data, "text");
}

TEST(Volume, RefusesALaterFormat) {
  const ServedVolume volume;
  sys::write_file(volume.folder.path / "volume.json", R"({"version": 2})");
  EXPECT_TRUE(test::contains(test::error_of([&] { volume.folder.size_bytes(); }), "has version 2"));
}

// Three clients, one of them read-only, rename and remove the same few names under each other.
void ask_at_random(ServedVolume& volume, std::mt19937_64& random, std::vector<files::NodeId>& nodes) {
  const auto any = [&](const auto& choices) { return choices[random() % choices.size()]; };
  const std::array<std::string_view, 7> names{"a", "b", "c", "d", "..", "a/b", "../../../outside/secret"};
  const std::array<std::uint64_t, 6> offsets{0, 100, 70'000, ServedVolume::kSize, INT64_MAX, UINT64_MAX};
  const std::array<std::uint32_t, 6> modes{S_IFDIR,         S_IFDIR | 01777, S_IFREG,
                                           S_IFREG | 06777, S_IFLNK,         S_IFBLK};
  const std::array<Client, 3> clients{{{"one", false}, {"two", false}, {"reader", true}}};
  const Op op = random() % 4 == 0 ? Op::make : static_cast<Op>(1 + random() % static_cast<int>(Op::rename));
  const std::string filler(random() % 30'000, 'x');
  files::Request request{{.op = op == Op::sync ? Op::rename : op,
                          .token = random() % 64,
                          .node = any(nodes),
                          .other = any(nodes),
                          .offset = any(offsets),
                          .count = static_cast<std::uint32_t>(random()),
                          .flags = static_cast<std::uint32_t>(random() & (random() >> 1)),
                          .mode = any(modes),
                          .uid = static_cast<std::uint32_t>(random())},
                         any(names),
                         any(names)};
  if (op == Op::write || op == Op::append) request.data = filler;
  if (op == Op::make && request.head.mode != S_IFLNK) request.data = "";
  const Client client = any(clients);
  const Outcome outcome = volume.ask(request, client);
  EXPECT_TRUE(!client.read_only || !files::is_change(op) || outcome.error == EROFS);
  if (op == Op::make && outcome.error == 0) nodes.push_back(outcome.attributes.node);
  if (nodes.size() > 12) nodes.erase(nodes.begin() + 1);
}

TEST(Volume, StaysWithinItsFolderAndItsSizeUnderAnyRequests) {
  for (unsigned seed = 1; seed <= 20; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    ServedVolume volume;
    std::vector<files::NodeId> nodes{files::kRoot};
    for (int round = 0; round < 10; ++round) {
      for (int step = 0; step < 300; ++step) ask_at_random(volume, random, nodes);
      const auto before = std::pair(volume.describe(), volume.used());
      volume.restart();
      ASSERT_EQ(std::pair(volume.describe(), volume.used()), before) << "the index and the disk differ";
      ASSERT_LE(volume.used(), ServedVolume::kSize);
    }
    EXPECT_NE(volume.describe(), "");
    EXPECT_TRUE(volume.is_outside_untouched());
    std::map<ino_t, std::uint64_t> sizes;
    for (const fs::path& path : fs::recursive_directory_iterator(volume.folder.data())) {
      struct stat status{};
      ::lstat(path.c_str(), &status);
      EXPECT_TRUE(status.st_mode == (S_IFREG | 0600) || status.st_mode == (S_IFDIR | 0700)) << path;
      if (S_ISREG(status.st_mode)) sizes[status.st_ino] = status.st_size;
    }
    std::uint64_t total = 0;
    for (const auto& [inode, size] : sizes) total += size;
    EXPECT_LE(total, ServedVolume::kSize);
  }
}

}  // namespace
}  // namespace paddock::volume

// What is read of a snapshot's file, and of a VMM's dirty bitmap.

#include <sys/socket.h>

#include "api/native/idle_policy.h"
#include "blob/compression.h"
#include "engine/qemu/nbd.h"
#include "snapshot/archive.h"
#include "sys/socket.h"

namespace paddock::test {
namespace {

constexpr std::uint64_t kFuzzedSize = 4 * kMiB;

std::string record_of(char type, std::string_view payload) {
  const auto size = std::bit_cast<std::array<char, 4>>(static_cast<std::uint32_t>(payload.size()));
  return type + std::string(size.data(), size.size()) + std::string(payload);
}

void read_archive(const std::string& bytes) {
  std::vector<snapshot::ArchivedFile> files;
  snapshot::ArchiveReader reader(
      {[&](const snapshot::ArchiveHeader& header) { files = header.files; },
       [&](std::size_t file, std::uint64_t offset, std::string_view data) {
         if (offset + data.size() > files.at(file).size || offset + data.size() < offset) std::abort();
       }},
      "key");
  reader.feed(std::string_view(bytes).substr(0, bytes.size() / 2));
  reader.feed(std::string_view(bytes).substr(bytes.size() / 2));
  if (reader.finish()) std::abort();  // Nobody has the key.
}

Task<> read_bitmap(sys::Stream server) {
  const sys::Extents dirty = co_await engine::qemu::read_dirty_bitmap(server, "copy", kFuzzedSize);
  if (!sys::subtract(dirty, {{0, kFuzzedSize}}).empty()) std::abort();
}

void ask_for_bitmap(const std::string& answers) {
  static Loop loop;
  auto [ours, theirs] = sys::make_socket_pair();
  sys::try_write(theirs.get(), answers);
  ::shutdown(theirs.get(), SHUT_WR);
  sys::run(loop, read_bitmap(sys::Stream(loop, std::move(ours))));
}

// Chance would seldom get past the openings, so the first byte chooses one.
void fuzz(char opening, const std::string& rest) {
  const std::string preamble = "paddock-snapshot 1\n";
  const std::string header = preamble + record_of(1, R"({"files":[{"name":"disk","size":8192}]})");
  const auto option_reply = [](char type) { return std::string(15, '\0') + type + std::string(4, '\0'); };
  const std::string handshake =
      std::string(18, '\0') + option_reply(1) + option_reply(4) + option_reply(1) + std::string(10, '\0');
  const std::string status("\x66\x8e\x33\xef\0\1\0\5\0\0\0\0\0\0\0\0\0\0\0", 19);
  switch (opening & 7) {
    case 0:
      return read_archive(rest);
    case 1:
      return read_archive(preamble + record_of(1, rest));
    case 2:
      return read_archive(header + rest);
    case 3:
      return read_archive(header + record_of(2, rest.substr(0, 10) + blob::compress(rest)));
    case 4:
      return ask_for_bitmap(rest);
    case 5:
      return ask_for_bitmap(handshake + status + rest);
    default:
      model::validate(api::native::parse_idle_fields(sys::parse_json(rest)).value_or(model::IdlePolicy()));
  }
}

}  // namespace
}  // namespace paddock::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string input(reinterpret_cast<const char*>(data), size);
  try {
    if (size > 0) paddock::test::fuzz(input[0], input.substr(1));
  } catch (const paddock::Error& error) {
    if (!paddock::sys::is_utf8(error.what())) std::abort();
  }
  return 0;
}

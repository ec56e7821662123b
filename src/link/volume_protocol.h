#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What a client asks of a volume's server. Requests are answered in order. They name a file by its node: a
// number that it keeps for life, so no connection has state that the next cannot rebuild.
namespace paddock::link::files {

using NodeId = std::uint64_t;
constexpr NodeId kRoot = 1;

constexpr std::size_t kMaxData = 1 << 20;
constexpr std::size_t kMaxName = 255;
constexpr std::size_t kMaxListed = 1024;
constexpr std::size_t kMaxOpenFiles = 65'536;
// How many changes a client may have unanswered.
constexpr std::size_t kSlots = 32;

enum class Op : std::uint8_t {
  // These two have no reply.
  keep_open = 1,  // `data` is the nodes of all the files that the client has open.
  close,          // node

  look_up,  // node, name
  stat,     // node
  open,     // node. It then outlives its last name, until `close`.
  read,     // node, offset, count -> data. Of a symbolic link, its target.
  list,     // node, count, and the name to go on after -> entries
  sync,     // node
  measure,  // -> Space

  // The rest are changes.
  make,    // node, name, mode, uid, gid, and a link's target as data
  write,   // node, offset, data -> count
  append,  // node, data -> count
  change,  // node, and what `flags` names
  link,    // node, into the folder `other` as name
  remove,  // node, name
  rename,  // node, name, into the folder `other` with data as the name
};

inline bool has_reply(Op op) { return op >= Op::look_up; }
inline bool is_change(Op op) { return op >= Op::make; }

namespace flag {
constexpr std::uint32_t kOpen = 1 << 0;       // make
constexpr std::uint32_t kFolder = 1 << 1;     // remove
constexpr std::uint32_t kNoReplace = 1 << 2;  // rename
constexpr std::uint32_t kExchange = 1 << 3;
constexpr std::uint32_t kMode = 1 << 4;  // change
constexpr std::uint32_t kUid = 1 << 5;
constexpr std::uint32_t kGid = 1 << 6;
constexpr std::uint32_t kSize = 1 << 7;   // In `offset`.
constexpr std::uint32_t kTimes = 1 << 8;  // As for utimensat.
// Only for a visitor. `make`: an open file with no name. `link`: gives it one, in place of any file there
// unless `kNoReplace`.
constexpr std::uint32_t kDraft = 1 << 9;
}  // namespace flag

struct Timestamp {
  std::int64_t seconds = 0;
  std::int64_t nanoseconds = 0;
};

// The name and the data follow.
struct RequestHead {
  Op op{};
  std::uint8_t slot = 0;
  std::uint16_t name_size = 0;
  std::uint32_t data_size = 0;
  // A change that has the token of its slot's last one is not made again. Zero is no token.
  std::uint64_t token = 0;
  NodeId node = 0;
  NodeId other = 0;
  std::uint64_t offset = 0;
  std::uint32_t count = 0;
  std::uint32_t flags = 0;
  std::uint32_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t unused = 0;
  Timestamp accessed;
  Timestamp modified;
};

struct Attributes {
  NodeId node = 0;
  std::uint64_t version = 0;  // Differs after any change.
  std::uint64_t size = 0;
  std::uint32_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t links = 0;
  Timestamp accessed;
  Timestamp modified;
  Timestamp changed;
};

// The data follows.
struct ReplyHead {
  std::uint32_t data_size = 0;
  std::int32_t error = 0;  // An errno.
  std::uint64_t count = 0;
  Attributes attributes;
};

struct Space {
  std::uint64_t bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t names = 0;
  std::uint64_t used_names = 0;
};

static_assert(sizeof(RequestHead) == 96 && sizeof(ReplyHead) == 104, "they have no padding");

// These three point into the bytes that they were parsed from.
struct Request {
  RequestHead head;
  std::string_view name;
  std::string_view data;

  std::size_t size() const { return sizeof head + name.size() + data.size(); }
};

struct Reply {
  ReplyHead head;
  std::string_view data;

  std::size_t size() const { return sizeof head + data.size(); }
};

struct Entry {
  Attributes attributes;
  std::string_view name;
};

// Fills in the sizes.
std::string encode(const Request& request);
// The first in `bytes`, once all of it is there. They throw if it can never be one.
std::optional<Request> parse_request(std::string_view bytes);
std::optional<Reply> parse_reply(std::string_view bytes);

void append_entry(std::string& data, const Entry& entry);
std::vector<Entry> parse_entries(std::string_view data);

}  // namespace paddock::link::files

#include "engine/qemu/nbd.h"

namespace paddock::engine::qemu {
namespace {

// The numbers are those of the NBD protocol's specification.
constexpr std::string_view kOptionMagic = "IHAVEOPT";
constexpr std::uint32_t kFixedNewStyleWithoutZeros = 3;
enum : std::uint8_t { kExportName = 1, kStructuredReply = 8, kSetMetaContext = 10 };
enum : std::uint8_t { kAcknowledged = 1, kMetaContext = 4 };
constexpr std::uint32_t kRequestMagic = 0x2560'9513;
constexpr std::uint32_t kReplyMagic = 0x668e'33ef;
constexpr std::uint16_t kStatusCommand = 7;
constexpr std::uint16_t kLastChunkOfStatus = 5;

constexpr std::uint64_t kSpanAsked = 2 * kGiB;
constexpr std::size_t kMaxNbdReply = 2 * kMiB;
constexpr Duration kNbdPatience = 30s;

std::string big_endian(std::uint64_t value, int width) {
  std::string bytes;
  while (width-- > 0) bytes.push_back(static_cast<char>(value >> (8 * width)));
  return bytes;
}

std::uint64_t number_in(std::string_view bytes, std::size_t at, std::size_t width) {
  std::uint64_t value = 0;
  for (const char byte : bytes.substr(at, width)) value = value << 8 | static_cast<unsigned char>(byte);
  return value;
}

void require_of_nbd(bool holds) {
  if (!holds) throw Error(ErrorKind::protocol, "the VMM broke the NBD protocol");
}

class NbdSession {
 public:
  explicit NbdSession(sys::Stream& server) : server_(server) {}

  Task<> open(const std::string& context) {
    co_await receive(18);  // Two magic numbers, and its flags.
    co_await send(big_endian(kFixedNewStyleWithoutZeros, 4) + option(kStructuredReply, ""));
    co_await expect_option_reply(kAcknowledged);
    co_await send(option(kSetMetaContext,
                         big_endian(0, 4) + big_endian(1, 4) + big_endian(context.size(), 4) + context));
    co_await expect_option_reply(kMetaContext);
    co_await expect_option_reply(kAcknowledged);
    co_await send(option(kExportName, ""));
    co_await receive(10);  // The size, and its flags.
  }

  // Pairs of a length and flags, from `offset` on.
  Task<std::string> status(std::uint64_t offset, std::uint64_t length) {
    co_await send(big_endian(kRequestMagic, 4) + big_endian(kStatusCommand, 4) + big_endian(0, 8) +
                  big_endian(offset, 8) + big_endian(length, 4));
    const std::string head = co_await receive(20);
    require_of_nbd(number_in(head, 0, 4) == kReplyMagic && number_in(head, 4, 2) == 1 &&
                   number_in(head, 6, 2) == kLastChunkOfStatus);
    const std::string body = co_await receive(number_in(head, 16, 4));
    require_of_nbd(body.size() >= 12 && body.size() % 8 == 4);
    co_return body.substr(4);
  }

 private:
  static std::string option(std::uint32_t code, const std::string& data) {
    return std::string(kOptionMagic) + big_endian(code, 4) + big_endian(data.size(), 4) + data;
  }

  Task<> expect_option_reply(std::uint32_t type) {
    const std::string head = co_await receive(20);
    require_of_nbd(number_in(head, 12, 4) == type);
    co_await receive(number_in(head, 16, 4));
  }

  Task<> send(std::string bytes) { co_await server_.write(bytes, deadline_); }

  Task<std::string> receive(std::size_t size) {
    require_of_nbd(size <= kMaxNbdReply && Clock::now() < deadline_);
    while (buffer_.size() < size) {
      const std::size_t count = co_await server_.read(buffer_, deadline_);
      require_of_nbd(count > 0);
    }
    std::string bytes = buffer_.substr(0, size);
    buffer_.erase(0, size);
    co_return bytes;
  }

  sys::Stream& server_;
  std::string buffer_;
  Deadline deadline_ = after(kNbdPatience);
};

}  // namespace

Task<sys::Extents> read_dirty_bitmap(sys::Stream& server, std::string bitmap, std::uint64_t disk_size) {
  constexpr std::uint64_t kGranularity = 64 * kKiB;  // QEMU's. It also bounds the size of the result.
  NbdSession session(server);
  const std::string context = "qemu:dirty-bitmap:" + bitmap;
  co_await session.open(context);
  sys::Extents dirty;
  for (std::uint64_t offset = 0; offset < disk_size; co_await sys::yield()) {
    const std::string pairs = co_await session.status(offset, std::min(kSpanAsked, disk_size - offset));
    for (std::size_t at = 0; at < pairs.size() && offset < disk_size; at += 8) {
      const std::uint64_t length = std::min(number_in(pairs, at, 4), disk_size - offset);
      require_of_nbd(length > 0 && length % kGranularity == 0);
      if ((number_in(pairs, at + 4, 4) & 1) != 0) sys::append(dirty, {offset, length});
      offset += length;
    }
  }
  co_return dirty;
}

}  // namespace paddock::engine::qemu

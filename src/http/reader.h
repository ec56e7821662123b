#pragma once

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "http/message.h"
#include "sys/duplex.h"
#include "sys/files.h"

namespace paddock::http {

constexpr std::size_t kMaxHead = 32 * kKiB;

// Announces a chunk that never comes. It is the one place for a cause where other clients still see a
// failure.
constexpr std::string_view kCauseExtension = ";cause=";

// In the chunked transfer encoding. An empty one ends the body.
inline std::string encode_chunk(std::string_view data) {
  std::string chunk = fmt::format("{:x}\r\n", data.size());
  chunk.reserve(chunk.size() + data.size() + 2);
  chunk.append(data).append("\r\n");
  return chunk;
}

// Beast's own would reserve all that Content-Length announces.
struct GrowingBody : boost::beast::http::string_body {
  struct reader : boost::beast::http::string_body::reader {  // NOLINT(readability-identifier-naming)
    using boost::beast::http::string_body::reader::reader;
    static void init(const boost::optional<std::uint64_t>& /*length*/, boost::beast::error_code& error) {
      error = {};
    }
  };
};

// Reads one message from a connection with Beast's parser. Private to this folder.
template <bool IsRequest>
class MessageReader {
 public:
  // `buffer` holds what has been read from `socket` and not yet parsed.
  MessageReader(sys::Duplex& socket, std::string& buffer) : socket_(socket), buffer_(buffer) {
    parser.header_limit(kMaxHead);
    parser.body_limit(UINT64_MAX);
  }

  Task<> read_head(Deadline deadline) {
    while (!parser.is_header_done()) co_await advance(deadline);
    parser.eager(true);
  }

  // Parses what has arrived, or else waits for more.
  Task<> advance(Deadline deadline) {
    namespace beast = boost::beast;
    beast::error_code error = beast::http::error::need_more;
    const bool is_in_head = !parser.is_header_done();
    const std::size_t parsed = buffer_.empty() ? 0 : parse(error);
    buffer_.erase(0, parsed);
    // Beast's limit is for each piece that it is given.
    if (is_in_head) head_bytes_ += parsed;
    if (head_bytes_ > kMaxHead) error = beast::http::error::header_limit;
    if (error == beast::http::error::need_more && parsed > 0) co_return;
    if (error == beast::http::error::need_more && buffer_.size() <= kMaxHead) {
      const std::size_t count = co_await socket_.read(buffer_, deadline);
      if (count > 0) co_return;
      if (parser.is_header_done()) parser.put_eof(error);
      if (error) throw Error(ErrorKind::unavailable, "the peer closed the connection");
    }
    if (error == beast::http::error::body_limit) throw Error(ErrorKind::too_large, "the body is too large");
    if (error == beast::http::error::header_limit || error == beast::http::error::need_more) {
      throw Error(ErrorKind::invalid, "the headers may have at most {} KiB", kMaxHead / kKiB);
    }
    if (error) throw Error(ErrorKind::invalid, "malformed HTTP: {}", error.message());
  }

  Headers headers() const {
    Headers result;
    for (const auto& field : parser.get()) result.add(field.name_string(), field.value());
    return result;
  }

  std::string take_body() { return std::exchange(parser.get().body(), {}); }

  boost::beast::http::parser<IsRequest, GrowingBody> parser;

 private:
  std::size_t parse(boost::beast::error_code& error) {
    try {
      return parser.put(boost::asio::buffer(buffer_), error);
    } catch (const std::length_error&) {  // For a huge trailer, to which Beast applies no limit.
      error = boost::beast::http::error::header_limit;
      return 0;
    }
  }

  sys::Duplex& socket_;
  std::string& buffer_;
  std::size_t head_bytes_ = 0;
};

}  // namespace paddock::http

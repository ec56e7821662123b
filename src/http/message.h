#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sys/duplex.h"

namespace paddock::http {

// Names keep their case, and match in any.
class Headers {
 public:
  using Field = std::pair<std::string, std::string>;

  void add(std::string name, std::string value) {
    if (fields_.empty()) fields_.reserve(8);
    fields_.emplace_back(std::move(name), std::move(value));
  }
  // In place of all that have this name.
  void set(std::string name, std::string value);
  void remove(std::string_view name);

  std::optional<std::string_view> find(std::string_view name) const;
  std::string* value_of(std::string_view name);
  std::size_t size() const { return fields_.size(); }
  auto begin() const { return fields_.begin(); }
  auto end() const { return fields_.end(); }
  auto begin() { return fields_.begin(); }
  auto end() { return fields_.end(); }
  // Whether a header lists `media_type`, with any parameters and in any case.
  bool lists(std::string_view name, std::string_view media_type) const;
  // Throws if a value could end its line.
  void append_to(std::string& head) const;

 private:
  std::vector<Field> fields_;
};

// A connection that no longer speaks HTTP.
struct Upgraded {
  sys::Duplex& peer;
  std::string early;  // What has been read from it already.
};

// It lasts until its response has been sent.
struct Request {
  bool asks_for_upgrade() const { return headers.lists("connection", "upgrade") && headers.find("upgrade"); }

  std::string method;
  std::string target;             // As it was sent.
  std::vector<std::string> path;  // Its segments, decoded.
  std::map<std::string, std::string> query;
  Headers headers;
  // The body stays on the wire until this is called, once. Throws if it is over `limit` bytes.
  std::function<Task<std::string>(std::size_t limit)> read_body;
  // In place of that, for a body of any length. Empty at its end.
  std::function<Task<std::string>()> read_some;
  std::optional<std::uint64_t> length;  // If it was announced.
  bool is_secure = false;
  std::string client_address;  // Empty unless it came over IP.
  // After the body: throws when the client leaves.
  std::function<Task<>()> wait_for_hang_up;
  // In the `stream` of a 101.
  std::function<Upgraded()> take_over;
};

// Sends part of a streamed body, and returns when the client's connection has taken it.
using BodyWriter = std::function<Task<>(std::string_view)>;

struct Response {
  int status = 200;
  Headers headers;
  std::string body;
  // If set, the body goes on with what this writes. It is cancelled when the client leaves.
  // If it throws, the body is cut off; an error's detail `cause_for_client` then reaches `Client`.
  std::function<Task<>(const BodyWriter&)> stream;
  std::optional<std::uint64_t> length;  // Of what `stream` writes, if that is known.
  bool reads_request =
      false;  // `stream` reads the rest of the request, and then waits for a hang-up, itself.
};

Response switch_protocols(std::string protocol);

// Matches a path such as "/v1/things/{id}:kill", and returns what stood for each name in braces.
// A last segment "{path...}" stands for any number of them.
using PathParameters = std::map<std::string, std::string, std::less<>>;
std::optional<PathParameters> match_path(std::string_view pattern, std::span<const std::string> path);

}  // namespace paddock::http

#include "http/multipart.h"

#include <cstring>

#include <boost/algorithm/string/replace.hpp>

#include "sys/files.h"
#include "sys/text.h"

namespace paddock::http {
namespace {

constexpr std::size_t kMaxPartHead = 16 * kKiB;
constexpr std::size_t kMaxBoundary = 70;

// Takes a value off the front of `text`. As in browsers, a backslash escapes only a quote or itself.
std::string take_parameter_value(std::string_view& text) {
  if (!text.starts_with('"')) {
    const std::string_view plain = text.substr(0, text.find(';'));
    text.remove_prefix(plain.size());
    return std::string(sys::trim(plain));
  }
  std::string value;
  for (text.remove_prefix(1); !text.empty() && !text.starts_with('"'); text.remove_prefix(1)) {
    if (text.starts_with(R"(\")") || text.starts_with(R"(\\)")) text.remove_prefix(1);
    value += text.front();
  }
  return value;
}

// Of a header such as `form-data; name="file"`. Beast's own refuses names that are not ASCII.
std::optional<std::string> header_parameter(std::string_view header, std::string_view wanted) {
  while (header.find(';') != std::string_view::npos) {
    header.remove_prefix(header.find(';') + 1);
    const std::size_t end = header.find_first_of("=;");
    if (end == std::string_view::npos || header[end] == ';') continue;
    const std::string_view name = sys::trim(header.substr(0, end));
    header.remove_prefix(end + 1);
    std::string value = take_parameter_value(header);
    if (sys::equal_in_any_case(name, wanted)) return value;
  }
  return std::nullopt;
}

MultipartReader::Part parse_part_head(std::string_view head) {
  MultipartReader::Part part;
  for (const std::string_view line : sys::split(head, '\n')) {
    if (!sys::equal_in_any_case(line.substr(0, line.find(':')), "content-disposition")) continue;
    part = {header_parameter(line, "name").value_or(""), header_parameter(line, "filename")};
  }
  // The three that HTML's forms escape.
  for (const auto& [escape, plain] :
       {std::pair("%22", "\""), std::pair("%0A", "\n"), std::pair("%0D", "\r")}) {
    if (part.filename) boost::replace_all(*part.filename, escape, plain);
  }
  return part;
}

}  // namespace

MultipartReader::MultipartReader(std::string_view content_type, std::function<Task<std::string>()> body)
    : body_(std::move(body)) {
  const std::string boundary = header_parameter(content_type, "boundary").value_or("");
  if (boundary.empty() || boundary.size() > kMaxBoundary)
    throw Error(ErrorKind::invalid, "a multipart body needs a `boundary` of 1 to {} characters",
                kMaxBoundary);
  delimiter_ = "\r\n--" + boundary;
}

Task<> MultipartReader::read_more() {
  const std::string more = co_await body_();
  if (more.empty()) throw Error(ErrorKind::invalid, "the multipart body ends before its last boundary");
  buffer_ += more;
}

Task<std::string> MultipartReader::read_some() {
  for (;; co_await read_more()) {
    const auto* found = static_cast<const char*>(
        ::memmem(buffer_.data(), buffer_.size(), delimiter_.data(), delimiter_.size()));
    // The end of the buffer may be the start of a delimiter.
    const std::size_t count = found != nullptr ? found - buffer_.data()
                                               : buffer_.size() - std::min(buffer_.size(), delimiter_.size());
    if (count == 0 && found == nullptr) continue;
    std::string data = buffer_.substr(0, count);
    buffer_.erase(0, count);
    co_return data;
  }
}

Task<std::optional<MultipartReader::Part>> MultipartReader::next_part() {
  for (bool more = true; more;) {
    const std::string unwanted = co_await read_some();
    more = !unwanted.empty();
  }
  for (;; co_await read_more()) {
    const std::string_view rest = std::string_view(buffer_).substr(delimiter_.size(), kMaxPartHead);
    if (rest.starts_with("--")) co_return std::nullopt;
    const std::size_t end = rest.find("\r\n\r\n");
    if (end != std::string_view::npos) {
      Part part = parse_part_head(rest.substr(0, end));
      buffer_.erase(0, delimiter_.size() + end + 4);
      co_return part;
    }
    if (rest.size() == kMaxPartHead)
      throw Error(ErrorKind::invalid, "a part's headers may have at most {} KiB", kMaxPartHead / kKiB);
  }
}

}  // namespace paddock::http

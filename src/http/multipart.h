#pragma once

#include "http/message.h"

namespace paddock::http {

// Reads multipart/form-data as it arrives, a part at a time.
class MultipartReader {
 public:
  struct Part {
    std::string name;
    std::optional<std::string> filename;
  };

  // `body` gives nothing at its end.
  MultipartReader(std::string_view content_type, std::function<Task<std::string>()> body);

  // Skips what is left of the one before. Empty after the last.
  Task<std::optional<Part>> next_part();
  // Of the current part. Empty at its end, and throws if the body ends first.
  Task<std::string> read_some();

 private:
  Task<> read_more();

  std::function<Task<std::string>()> body_;
  std::string delimiter_;
  std::string buffer_ = "\r\n";  // So that the first delimiter is like the others.
};

}  // namespace paddock::http

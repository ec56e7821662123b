#pragma once

#include <string>
#include <string_view>

namespace paddock::link {

// Contiguous bytes, appended at the back and dropped from the front in amortised constant time.
class ByteQueue {
 public:
  std::string_view view() const { return std::string_view(bytes_).substr(start_); }
  std::size_t size() const { return bytes_.size() - start_; }
  bool empty() const { return size() == 0; }

  void append(std::string_view data) {
    if (start_ > 2 * size()) {
      bytes_.erase(0, start_);
      start_ = 0;
    }
    bytes_.append(data);
  }

  void drop(std::size_t count) { start_ += count; }

 private:
  std::string bytes_;
  std::size_t start_ = 0;
};

}  // namespace paddock::link

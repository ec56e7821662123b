#pragma once

#include <list>
#include <string>
#include <string_view>

namespace paddock::http {

// Bytes that wait for their turn, in pieces, so that megabytes of them take no more than their size.
class SendQueue {
 public:
  std::size_t size() const { return size_; }

  void add(std::string_view data) {
    if (pieces_.empty() || pieces_.back().size() + data.size() > kSmallPiece) pieces_.emplace_back();
    pieces_.back().append(data);
    size_ += data.size();
  }

  // Hands the first `count` bytes to `send`, in one or more parts.
  template <class Send>
  void take(std::size_t count, Send send) {
    for (size_ -= count; count > 0;) {
      const std::string_view part = std::string_view(pieces_.front()).substr(taken_, count);
      send(part);
      count -= part.size();
      taken_ += part.size();
      if (taken_ < pieces_.front().size()) continue;
      pieces_.pop_front();
      taken_ = 0;
    }
  }

 private:
  static constexpr std::size_t kSmallPiece = 4096;

  std::list<std::string> pieces_;
  std::size_t taken_ = 0;  // Of the first.
  std::size_t size_ = 0;
};

}  // namespace paddock::http

#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "http/relay/leg.h"

struct z_stream_s;

// Keeps a host from handing a secret back to the guest.
namespace paddock::egress {

// Each is one secret's forms: as it is, and in base64 at each of the three alignments.
using Needles = std::vector<std::shared_ptr<const std::vector<std::string>>>;
void add_forms_of(std::string_view secret, std::vector<std::string>& forms);

// Puts asterisks over the needles in a stream, so that its length stays.
class Masker {
 public:
  // With `holds_back`, no part of a needle gets out before the rest is known. How much is held never depends
  // on how much of a needle it matches, or a guest could learn a secret from where its own files get split.
  Masker(Needles needles, bool holds_back);

  void look_for(Needles needles);
  std::string feed(std::string_view data);
  std::string finish() { return std::exchange(held_, {}); }
  std::size_t held() const { return held_.size(); }
  bool found() const { return found_; }

 private:
  Needles needles_;
  bool holds_back_;
  std::size_t longest_ = 1;
  bool spans_any_text_ = false;  // Some needle has a space or a byte beyond ASCII.
  std::string recent_;           // The end of the stream as it came.
  std::string held_;
  bool found_ = false;
};

// One response from a host that secrets go to. Plain bodies are masked. A body in gzip is passed on as it
// is, and is cut before a secret in it.
class Screen {
 public:
  // Asks for an answer that can be masked.
  static void prepare(http::Head& request);

  // Masks the head.
  Screen(const Needles& needles, http::Head& response);

  // For the rest of the answer.
  void look_for(const Needles& needles);
  bool can_read() const { return can_read_; }
  // Empty if the response must be cut.
  std::optional<std::string> feed(std::string_view data);
  std::string finish(http::Headers& trailers);

 private:
  struct Piece {
    std::string bytes;
    std::uint64_t inflated_end;
  };

  void mask(std::string& text) const;
  bool scan_inflated(std::string_view data);

  Needles needles_;
  Masker masker_;
  bool can_read_ = true;
  std::shared_ptr<z_stream_s> inflater_;
  std::deque<Piece> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::uint64_t deflated_ = 0;
  std::uint64_t inflated_ = 0;
};

}  // namespace paddock::egress

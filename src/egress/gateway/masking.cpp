#include "egress/gateway/masking.h"

#include <zlib.h>

#include <array>
#include <cstring>

#include "sys/crypto.h"
#include "sys/files.h"
#include "sys/text.h"

namespace paddock::egress {
namespace {

// Text rarely passes 20. The bound keeps a bomb from taking the gateway's time.
constexpr std::uint64_t kMaxInflation = 200;
constexpr std::size_t kMaxWaitingBytes = kMiB;

bool is_graphic(char c) { return c > ' ' && c <= '~'; }

// A message of these is wanted at once, and may end in any byte.
bool is_interactive(const http::Head& response) {
  const std::string type = sys::to_lower(response.headers.find("content-type").value_or(""));
  return response.websocket || (!response.length && (type.starts_with("application/grpc") ||
                                                     type.starts_with("application/connect+") ||
                                                     type.starts_with("application/vnd.amazon.eventstream")));
}

}  // namespace

void add_forms_of(std::string_view secret, std::vector<std::string>& forms) {
  forms.emplace_back(secret);
  for (std::size_t shift = 0; shift < 3; ++shift) {
    std::string encoded;
    sys::append_base64(encoded, std::string(shift, '\0').append(secret));
    // Only the digits that depend on nothing around it.
    const std::size_t first = (shift * 8 + 5) / 6;
    forms.push_back(encoded.substr(first, (shift + secret.size()) * 8 / 6 - first));
  }
}

Masker::Masker(Needles needles, bool holds_back) : holds_back_(holds_back) { look_for(std::move(needles)); }

void Masker::look_for(Needles needles) {
  needles_ = std::move(needles);
  for (const auto& forms : needles_) {
    for (const std::string& form : *forms) {
      longest_ = std::max(longest_, form.size());
      spans_any_text_ = spans_any_text_ || !std::ranges::all_of(form, is_graphic);
    }
  }
}

std::string Masker::feed(std::string_view data) {
  std::string out = std::exchange(held_, {}).append(data);
  recent_.append(data);
  const std::size_t gone = recent_.size() - out.size();
  for (const auto& forms : needles_) {
    for (const std::string& form : *forms) {
      for (std::size_t at = 0; at + form.size() <= recent_.size(); at += form.size()) {
        const void* hit = ::memmem(&recent_[at], recent_.size() - at, form.data(), form.size());
        if (hit == nullptr) break;
        at = static_cast<const char*>(hit) - recent_.data();
        for (std::size_t i = std::max(at, gone); i < at + form.size(); ++i) out[i - gone] = '*';
        found_ = true;
      }
    }
  }
  recent_.erase(0, recent_.size() - std::min(recent_.size(), longest_ - 1));
  // No needle spans a line's end, so events and lines go at once.
  std::size_t held = 0;
  for (auto c = recent_.rbegin(); holds_back_ && c != recent_.rend() && held < out.size(); ++c, ++held) {
    if (spans_any_text_ ? *c == '\n' || *c == '\r' : !is_graphic(*c)) break;
  }
  held_ = out.substr(out.size() - held);
  out.resize(out.size() - held);
  return out;
}

void Screen::prepare(http::Head& request) {
  request.headers.set("Accept-Encoding", "identity");
  request.headers.remove("sec-websocket-extensions");
  request.headers.remove("grpc-accept-encoding");
}

Screen::Screen(const Needles& needles, http::Head& response)
    : needles_(needles), masker_(needles, !is_interactive(response)) {
  std::string encodings;
  for (auto& [name, value] : response.headers) {
    if (sys::equal_in_any_case(name, "content-encoding")) encodings += sys::to_lower(value) + ",";
    mask(name);
    mask(value);
  }
  mask(response.reason);
  if (!response.has_body) return;
  for (const std::string_view listed : sys::split(encodings, ',')) {
    const std::string_view encoding = sys::trim(listed);
    const bool is_zlib = encoding == "gzip" || encoding == "x-gzip" || encoding == "deflate";
    if (encoding == "br" || encoding == "zstd" || encoding.ends_with("compress") || (is_zlib && inflater_))
      can_read_ = false;
    if (!is_zlib) continue;
    inflater_ = {new z_stream{}, [](z_stream* stream) {
                   inflateEnd(stream);
                   delete stream;
                 }};
    if (inflateInit2(inflater_.get(), MAX_WBITS + 32) != Z_OK) can_read_ = false;  // Either header.
  }
}

void Screen::look_for(const Needles& needles) { masker_.look_for(needles_ = needles); }

void Screen::mask(std::string& text) const {
  for (const auto& forms : needles_) {
    for (const std::string& form : *forms) {
      for (std::size_t at = text.find(form); at != std::string::npos; at = text.find(form, at + form.size()))
        text.replace(at, form.size(), form.size(), '*');
    }
  }
}

std::optional<std::string> Screen::feed(std::string_view data) {
  if (!inflater_) return masker_.feed(data);
  if (!scan_inflated(data)) return std::nullopt;
  waiting_.push_back({std::string(data), inflated_});
  waiting_bytes_ += data.size();
  std::string cleared;
  for (; !waiting_.empty() && waiting_.front().inflated_end <= inflated_ - masker_.held();
       waiting_.pop_front())
    cleared += waiting_.front().bytes;
  waiting_bytes_ -= cleared.size();
  return waiting_bytes_ <= kMaxWaitingBytes ? std::optional(std::move(cleared)) : std::nullopt;
}

bool Screen::scan_inflated(std::string_view data) {
  z_stream& stream = *inflater_;
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(data.data()));
  stream.avail_in = data.size();
  deflated_ += data.size();
  for (bool full = false; stream.avail_in > 0 || full;) {
    thread_local std::array<char, 64 * kKiB> buffer;
    stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream.avail_out = buffer.size();
    const int result = inflate(&stream, Z_SYNC_FLUSH);
    const std::size_t size = buffer.size() - stream.avail_out;
    full = stream.avail_out == 0;
    inflated_ += size;
    masker_.feed({buffer.data(), size});
    if (result == Z_STREAM_END) inflateReset(&stream);  // Another member may follow.
    const bool sound = result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR;
    if (!sound || masker_.found() || inflated_ > 16 * kMiB + kMaxInflation * deflated_) return false;
  }
  return true;
}

std::string Screen::finish(http::Headers& trailers) {
  for (auto& [name, value] : trailers) mask(value);
  if (!inflater_) return masker_.finish();
  std::string rest;
  for (const Piece& piece : waiting_) rest += piece.bytes;
  return rest;
}

}  // namespace paddock::egress

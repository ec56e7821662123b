#include "guest/output_log.h"

#include "sys/files.h"

namespace paddock::guest {
namespace {

constexpr std::size_t kMergeBelow = 16 * kKiB;

}  // namespace

void OutputLog::append(model::OutputStream stream, std::string_view data) {
  cost_ += data.size();
  // Merging keeps many small writes from spending the budget on bookkeeping.
  if (!chunks_.empty()) {
    model::OutputChunk& last = chunks_.back();
    if (last.seq > last_read_seq_ && last.stream == stream && last.data.size() + data.size() <= kMergeBelow) {
      last.data.append(data);
      return;
    }
  }
  chunks_.push_back({.seq = end_seq_++, .stream = stream, .data = std::string(data)});
  cost_ += sizeof(model::OutputChunk);
}

const model::OutputChunk& OutputLog::read(std::uint64_t seq) {
  last_read_seq_ = std::max(last_read_seq_, seq);
  return chunks_.at(seq - first_seq());
}

void OutputLog::trim(std::size_t limit, std::uint64_t keep_from) {
  while (cost_ > limit && chunks_.front().seq < keep_from) {
    cost_ -= chunks_.front().data.size() + sizeof(model::OutputChunk);
    chunks_.pop_front();
  }
}

}  // namespace paddock::guest

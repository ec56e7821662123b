#include "volume/journal.h"

#include <fcntl.h>

#include "sys/error.h"
#include "volume/folder.h"

namespace paddock::volume {

Journal::Journal(const sys::Fd& folder, const std::string& client)
    : file_(open_beneath(folder, client, O_RDWR | O_CREAT)) {
  sys::check(file_.get(), "open a journal");
  sys::check(::pread(file_.get(), records_.data(), sizeof records_, 0), "read a journal");
}

void Journal::put(std::size_t slot, const Record& record) {
  records_.at(slot) = record;
  sys::check(::pwrite(file_.get(), &record, sizeof record, static_cast<off_t>(slot * sizeof record)),
             "write a journal");
}

}  // namespace paddock::volume

#include "rle.h"

namespace {

// The runs go down each column of the image in turn, and the first is outside the mask.
std::vector<long long> run_lengths(const yolo_deploy::Mask& mask, int width, int height) {
    std::vector<long long> runs;
    long long end = 0;  // The position after the last pixel of the mask so far.
    for (int column = mask.left; column < mask.left + mask.width; ++column)
        for (int row = mask.top; row < mask.top + mask.height; ++row) {
            if (!mask.contains(column, row)) continue;
            const long long at = 1LL * column * height + row;
            if (runs.empty() || at > end) runs.insert(runs.end(), {at - end, 0});
            ++runs.back();
            end = at + 1;
        }
    if (const long long rest = 1LL * width * height - end) runs.push_back(rest);
    return runs;
}

}  // namespace

std::string coco_rle(const yolo_deploy::Mask& mask, int width, int height) {
    const std::vector<long long> runs = run_lengths(mask, width, height);
    std::string text;
    for (std::size_t i = 0; i < runs.size(); ++i) {
        // From the fourth on, a run is stored as its difference from the last run of its kind.
        long long rest = runs[i] - (i > 2 ? runs[i - 2] : 0);
        // Each letter has five bits of it, the highest of which is a sign, and a bit for "more".
        for (bool more = true; more;) {
            const int bits = rest & 0x1F;
            rest >>= 5;
            more = rest != (bits & 0x10 ? -1 : 0);
            text += static_cast<char>('0' + (bits | more << 5));
        }
    }
    return text;
}

// Tells LeakSanitizer to ignore the 32 bytes that ONNX Runtime loses, once, while it examines the
// processor. Any other leak is reported.
#ifdef __SANITIZE_ADDRESS__
extern "C" const char* __lsan_default_suppressions() { return "leak:cpuinfo_x86_linux_init"; }
extern "C" const char* __lsan_default_options() { return "print_suppressions=0"; }
#endif

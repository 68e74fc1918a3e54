// Part of every CPU library. No CPU kernel allocates or throws, so every call succeeds.
extern "C" const char* nb_error(int) { return "no error"; }

/* A library whose memory goes away at dlclose(). */
char plugin_memory[4 << 20];

// Classifies each example in inputs.bin, which holds float32s, and prints its class's index.
// The file and the output go through the debugger, or here through qemu.

#include <stdint.h>
#include <stdio.h>

#include "network.c"

extern void _start(void);
extern char __stack;

static void reset(void) {
  // The floating-point unit starts switched off.
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20;
  __asm__ volatile("dsb; isb");
  _start();
}

__attribute__((section(".vectors"), used)) static const void *vectors[] = {&__stack, reset};

int main(void) {
  static float input[INPUTS], logits[CLASSES];
  FILE *file = fopen("inputs.bin", "rb");
  while (file && fread(input, sizeof input, 1, file) == 1) {
    model((void *)input, (void *)logits);
    int best = 0;
    for (int other = 1; other < CLASSES; other++) {
      if (logits[other] > logits[best]) best = other;
    }
    printf("%d\n", best);
  }
  return !file;
}

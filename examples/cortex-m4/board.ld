/* Arm's MPS2 board with a Cortex-M4: 4 MiB of memory at 0, which starts with the vector table. */
SECTIONS {
  .vectors 0 : { KEEP(*(.vectors)) }
  __stack = 4M;
}
INSERT BEFORE .init;

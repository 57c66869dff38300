//! The program of the pause container. It is written out as machine code, because no package on conda-forge
//! has a static program that does the job.

/// Returns a complete x86-64 ELF executable that sleeps forever. It ignores SIGCHLD, so that the kernel reaps
/// orphans in a pod whose containers share their PID namespace.
pub(super) fn pause_program() -> Vec<u8> {
    const CODE: &[&[u8]] = &[
        &[0x6a, 0, 0x6a, 0, 0x6a, 0, 0x6a, 1], // push a `struct sigaction` whose handler is SIG_IGN
        &[0xbf, 17, 0, 0, 0],                  // mov edi, SIGCHLD
        &[0x48, 0x89, 0xe6],                   // mov rsi, rsp
        &[0x31, 0xd2],                         // xor edx, edx
        &[0x41, 0xba, 8, 0, 0, 0],             // mov r10d, the size of a signal set
        &[0xb8, 13, 0, 0, 0, 0x0f, 0x05],      // call rt_sigaction
        &[0xb8, 34, 0, 0, 0, 0x0f, 0x05],      // call pause
        &[0xeb, 0xf7],                         // jump back one line
    ];
    const BASE: u64 = 0x40_0000;
    const FILE_HEADER: u16 = 64;
    const SEGMENT_HEADER: u16 = 56;
    let code = CODE.concat();
    let code_offset = u64::from(FILE_HEADER + SEGMENT_HEADER);
    let size = code_offset + code.len() as u64;
    // The fields of both headers are in the order of elf(5).
    let fields: &[&[u8]] = &[
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0", // 64 bits, little-endian
        &[2, 0, 62, 0, 1, 0, 0, 0],               // an executable for x86-64
        &(BASE + code_offset).to_le_bytes(),      // where it starts
        &u64::from(FILE_HEADER).to_le_bytes(),    // where the segment header is
        &[0; 12],                                 // no sections and no flags
        &FILE_HEADER.to_le_bytes(),
        &SEGMENT_HEADER.to_le_bytes(),
        &[1, 0, 0, 0, 0, 0, 0, 0], // one segment
        &[1, 0, 0, 0, 5, 0, 0, 0], // which is loaded, readable and executable
        &0_u64.to_le_bytes(),      // from the start of the file
        &BASE.to_le_bytes(),
        &BASE.to_le_bytes(),
        &size.to_le_bytes(),
        &size.to_le_bytes(),
        &0x1000_u64.to_le_bytes(),
        &code,
    ];
    fields.concat()
}

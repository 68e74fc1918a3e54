"""Made-up output in the layout of each vendor's tool, with the facts that it states."""

# ruff: noqa: E501

SERIAL = "X000000000001"
CANN = "/usr/local/Ascend"

NPU_SMI_WITHOUT_BANNER = """\
| NPU   Name   | Health        | Power(W)   Temp(C)      Hugepages-Usage(page) |
| Chip  Device | Bus-Id        | AICore(%)  Memory-Usage(MB)                   |
+==============+===============+===============================================+
| 4     310P1  | Warning       | NA         61           0    / 0              |
| 0     0      | 0000:3B:00.0  | 12         950 / 44215                        |
"""
NPU_SMI_WITH_TWO_CHIPS = """\
| npu-smi 25.0.rc1.1      Version: 25.0.rc1.1                                    |
| NPU   Name      | Health        | Power(W)   Temp(C)      Hugepages-Usage(page)|
| Chip  Phy-ID    | Bus-Id        | AICore(%)  Memory-Usage(MB)  HBM-Usage(MB)   |
+=================+===============+==============================================+
| 3     Ascend910 | OK            | 201.5      44           0    / 0             |
| 0     6         | 0000:18:00.0  | 7          0    / 0          900 / 65536     |
+--------------------------------------------------------------------------------+
| 3     Ascend910 | OK            | -          45           0    / 0             |
| 1     7         | 0000:1A:00.0  | 0          0    / 0          12000/ 65536    |
"""
NVIDIA_TABLE = """\
| NVIDIA-SMI {}                   |
| GPU  Name      Persistence-M | Bus-Id        Disp.A | Volatile Uncorr. ECC |
|==============================+======================+======================|
|   0  NVIDIA L4            On | 00000000:35:00.0 Off |                    0 |
| N/A   58C   P0    31W /  72W |    412MiB / 23034MiB |      3%      Default |
|                              |                      |                  N/A |
"""
HY_SMI = """\
=========== System Management Interface ===========
HCU  Temp   AvgPwr  Perf    PwrCap  VRAM%  HCU%  Mode
0    61.0C  240.0W  manual  400.0W  35%    99%   Normal
1    40.0C  70.0W   manual  400.0W  0%     0%    Normal
2    41.0C  72.0W   manual  400.0W  0%     0%    Normal
"""
ROCM_SMI = """\
============ ROCm System Management Interface ============
Device  Node  IDs             Temp    Power  Fan  VRAM%  GPU%
              (DID,    GUID)  (Edge)  (Avg)
0       4     0x740f,  40404  37.0°C  42.0W  0%   12%    5%
"""
ROCMINFO = """\
ROCk module version 6.10.5 is loaded
Agent 1
  Name:            Some CPU
  Vendor Name:     CPU
  Device Type:     CPU
Agent 2
  Name:            gfx950
  Marketing Name:  AMD Instinct MI355X
  Vendor Name:     AMD
  Device Type:     GPU
      Name:        amdgcn-amd-amdhsa--gfx9-4-generic:sramecc+:xnack-
      Name:        amdgcn-amd-amdhsa--gfx950:sramecc+:xnack-
"""
EFSMI = f"""\
| EFSMI: 1.5.0.4          Driver Ver: 1.5.0.5                    |
| DEV    NAME             | FW VER           | BUS-ID      ECC   |
| TEMP   Lpm   Pwr        | Mem     GCU Virt | DUsed       SN    |
| 0      Enflame S60      | 30.1.1           | 00:81:00.0  Enable |
| 52℃    LP1   N/A        | 42976MiB Disable | 18%  {SERIAL} |
"""


def failing(problem):
    return {"ok": False, "problem": problem}


# By name: the command, what it prints, and what must be read from that.
OUTPUTS = {
    "nvidia query": ("nvidia-smi", "name, driver_version, compute_cap, memory.total [MiB]\nNVIDIA B200, 575.57.08, 10.0, 183359 MiB\nNVIDIA A2, 575.57.08, 8.6, [N/A]\n", {"driver": "575.57.08", "names": ["NVIDIA B200", "NVIDIA A2"], "compute_caps": ["10.0", "8.6"], "memory_mib": [183359, None]}),
    "nvidia table": ("nvidia-smi", NVIDIA_TABLE.format("535.10   Driver Version: 535.54.03   CUDA Version: 12.2"), {"driver": "535.54.03", "max_cuda": "12.2", "names": ["NVIDIA L4"], "memory_mib": [23034]}),
    "nvidia newer table": ("nvidia-smi", NVIDIA_TABLE.format("615.2   KMD Version: 615.20.01   CUDA UMD Version: 13.4"), {"driver": "615.20.01", "max_cuda": "13.4", "count": 1}),
    "nvidia proc": ("cat /proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  525.60.13  Wed Nov 30\nGCC version:  gcc version 9.4.0\n", {"driver": "525.60.13", "count": 1}),
    "nvidia no driver": ("nvidia-smi", "It couldn't communicate with the NVIDIA driver.", failing("driver_not_loaded")),
    "nvidia upgraded": ("nvidia-smi", "NVML: Driver/library version mismatch\nNVML library version: 570.1", failing("driver_library_mismatch")),
    "npu 310p": ("npu-smi info", NPU_SMI_WITHOUT_BANNER, {"driver": None, "family": "310p", "card_ids": [4], "memory_mib": [44215]}),
    "npu a3": ("npu-smi info", NPU_SMI_WITH_TWO_CHIPS, {"driver": "25.0.rc1.1", "family": "a3", "card_ids": [3, 3], "memory_mib": [65536, 65536]}),
    "npu in use": ("npu-smi info", "dcmi module initialize failed. ret is -8020", {**failing("device_in_use"), "code": -8020}),
    "npu driver": (f"cat {CANN}/driver/version.info", "Version=23.0.7\nascendhal_version=7.1.2\n", {"driver": "23.0.7", "cann": None}),
    "cann 8": (f"cat {CANN}/ascend-toolkit/latest/x86_64-linux/ascend_toolkit_install.info", "innerversion=V1\nversion=8.1.RC1\narch=x86_64\n", {"cann": "8.1.RC1", "arch": "x86_64"}),
    "cann 9": (f"cat {CANN}/cann/aarch64-linux/ascend_toolkit_install.info", "version=9.2.0\n", {"cann": "9.2.0", "arch": None}),
    "cann version.cfg": (f"cat {CANN}/ascend-toolkit/latest/version.cfg", "# version: 1.0\nopp_running_version=[7.1.0:7.0.1]\ntoolkit_running_version=[7.3.0.1:8.0.RC2]\n", {"cann": "8.0.RC2"}),
    "hy-smi": ("hy-smi", HY_SMI, {"vendor": "hygon", "count": 3}),
    "hygon rocm-smi": ("rocm-smi", "DCU Temp AvgPwr VRAM% DCU%\n0 33.0c 20.0W 1% 0%\n", {"vendor": "hygon", "count": 1}),
    "hygon rocminfo": ("rocminfo", "Agent 5\n  Name: gfx938\n  Marketing Name: BW1100\n  Device Type: HCU\n", {"vendor": "hygon", "gfx": ["gfx938"], "names": ["BW1100"]}),
    "hygon lspci": ("lspci -nn", "".join(f"4{n}:00.0 Co-processor [0b40]: Haiguang [1d94:6210]\n" for n in range(3)), {"vendor": "hygon", "gfx": ["gfx928"] * 3}),
    "dtk file": ("cat /opt/dtk/.info/rocm_version", "25.04.1\n", {"dtk": "25.04.1"}),
    "dtk dcc": ("dcc --version", "dcc version: 24.10.0-0\nInstalledDir: /opt/dtk-25.04/llvm/bin\n", {"dtk": "25.04", "hip": None}),
    "amd rocminfo": ("rocminfo", ROCMINFO, {"vendor": "amd", "gfx": ["gfx950"], "names": ["AMD Instinct MI355X"]}),
    "amd rocm-smi": ("rocm-smi", ROCM_SMI, {"vendor": "amd", "device_ids": ["0x740f"]}),
    "amd no driver": ("rocminfo", "ROCk module is NOT loaded", failing("driver_not_loaded")),
    "amd no kfd": ("rocminfo", "Unable to open /dev/kfd: No such file or directory", failing("device_node_missing")),
    "hipcc": ("hipcc --version", "HIP version: 6.4.43483-abc\nAMD clang version 19.0.0 (roc-6.4.1 1)\nInstalledDir: /opt/rocm-6.4.1/llvm/bin\n", {"hip": "6.4.43483", "rocm": "6.4.1"}),
    "efsmi": ("efsmi", EFSMI, {"driver": "1.5.0.5", "names": ["Enflame S60"], "memory_mib": [42976]}),
}  # fmt: skip

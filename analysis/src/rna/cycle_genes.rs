//! The genes of the S and G2/M phases in Tirosh et al. 2016. Each is its HGNC symbol, then any earlier ones.

const S_PHASE: &str = "\
    MCM5/CDC46 PCNA TYMS FEN1/RAD2 MCM2/CDCL1 MCM4/CDC21 RRM1 UNG/DGU GINS2 MCM6 CDCA7 DTL PRIM1 UHRF1 CENPU/MLF1IP \
    HELLS RFC2 RPA2 NASP RAD51AP1 GMNN WDR76 SLBP CCNE2 UBR7/C14ORF130 POLD3 MSH2/COCA1 ATAD2 RAD51/RAD51A/RECA \
    RRM2/C2ORF48 CDC45/CDC45L2/CDC45L CDC6/CDC18L EXO1 TIPIN DSCC1 BLM CASP8AP2 USP1 CLSPN POLA1/POLA/NSX CHAF1B \
    BRIP1 E2F8";

const G2M_PHASE: &str = "\
    HMGB2/HMG2 CDK1 NUSAP1 UBE2C BIRC5/API4 TPX2/C20ORF2/C20ORF1 TOP2A/TOP2 NDC80/KNTC2 CKS2 NUF2/CDCA1 CKS1B MKI67 \
    TMPO CENPF TACC3 PIMREG/FAM64A SMC4/SMC4L1 CCNB2 CKAP2L CKAP2 AURKB/STK12 BUB1/BUB1L KIF11/KNSL1 ANP32E \
    TUBB4B/TUBB2C GTSE1 KIF20B/MPHOSPH1 HJURP CDCA3 JPT1/HN1 CDC20 TTK CDC25C KIF2C/KNSL6 RANGAP1 NCAPD2 DLGAP5/DLG7 \
    CDCA2 CDCA8 ECT2 KIF23/KNSL5 HMMR AURKA/STK15/STK6 PSRC1 ANLN LBR CKAP5 CENPE CTCF NEK2 G2E3/KIAA1333 GAS2L3 \
    CBX5 CENPA";

/// The current symbols of each phase's genes.
pub fn standard() -> [Vec<&'static str>; 2] {
    [S_PHASE, G2M_PHASE].map(|phase| phase.split(' ').filter_map(|gene| gene.split('/').next()).collect())
}

/// A symbol in upper case, then the others that its gene has had, the current one first.
pub fn symbols(symbol: &str) -> impl Iterator<Item = &str> {
    let genes = S_PHASE.split(' ').chain(G2M_PHASE.split(' ')).map(|gene| gene.split('/'));
    std::iter::once(symbol).chain(genes.filter(move |gene| gene.clone().any(|known| known == symbol)).flatten())
}

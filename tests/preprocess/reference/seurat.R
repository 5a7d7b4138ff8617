# Seurat's variable genes and PCs for the OneK1K pilot: Rscript seurat.R ../../../../shared
# Only ranks and variances are kept. Its 1,000 genes are few, so 300 of them are chosen.
suppressMessages({ library(Seurat); library(SingleCellExperiment) })
load(file.path(commandArgs(TRUE)[1], "data/formats/onek1k_sce.rda"))
counts <- example_sce@assays@data$counts
colnames(counts) <- seq_len(ncol(counts))
cells <- CreateSeuratObject(counts) |> NormalizeData(verbose = FALSE) |>
  FindVariableFeatures(nfeatures = 300, verbose = FALSE) |> ScaleData(verbose = FALSE) |>
  RunPCA(npcs = 20, approx = FALSE, verbose = FALSE)
genes <- sort(match(VariableFeatures(cells), rownames(counts))) - 1
spreads <- apply(Embeddings(cells), 2, sd)
writeLines(jsonlite::toJSON(list(genes = genes, spreads = unname(spreads)), digits = 6), "seurat.json")
